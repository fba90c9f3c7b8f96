"""Times Reprise and another OpenAI-compatible server on the same workloads, one after the other.

    PYTHONPATH=tests python3 tests/bench/peer_bench.py --model DIR --peer-name "vLLM 0.26" \\
        --peer "vllm serve DIR --served-model-name m --port {port} --max-model-len 32768"

write_checkpoint.py makes a full-size checkpoint that both can load. Flags that this script does not
know go to `reprise serve`. Without --peer it times Reprise alone.
"""

import argparse
import asyncio
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from peer_cases import CASES, Workloads
from support.programs import free_port, program

SECONDS_TO_START = 420
COMPARED_REPLIES = 16


@dataclass
class Result:
    milliseconds: dict[str, float]
    equal_replies: int


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, stdout=sys.stderr, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


async def measure(process: subprocess.Popen[bytes], port: int, names: list[str]) -> Result:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(connector=connector) as session:
        workloads = Workloads(session, port)
        deadline = time.monotonic() + SECONDS_TO_START
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                await workloads.ask([1000], 1)
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{process.args!r} did not start")
            await asyncio.sleep(0.2)
        await workloads.together([workloads.ids(700) for _ in range(32)], 16)
        times = {name: await CASES[name](workloads) for name in names}
        return Result(times, await workloads.count_equal_replies(COMPARED_REPLIES))


def run(command: list[str], names: list[str]) -> Result:
    port = free_port()
    with running([word.replace("{port}", str(port)) for word in command]) as process:
        return asyncio.run(measure(process, port, names))


def print_table(results: dict[str, Result]) -> None:
    ours, *peers = results.values()
    headings = [f"{name}, ms" for name in results] + ["Ratio"] * len(peers)
    print(f"| Case | {' | '.join(headings)} |\n|---{'|--:' * len(headings)}|")
    for case, own in ours.milliseconds.items():
        cells = [f"{result.milliseconds[case]:,.1f}" for result in results.values()]
        cells += [f"{peer.milliseconds[case] / own:.2f}" for peer in peers]
        print(f"| {case} | {' | '.join(cells)} |")
    for name, result in results.items():
        print(f"\n{name} repeated {result.equal_replies} of {COMPARED_REPLIES} replies exactly.")


def plot(ours: Result, peer: Result, peer_name: str, path: Path) -> None:
    from matplotlib import pyplot

    ratios = [peer.milliseconds[case] / own for case, own in ours.milliseconds.items()]
    figure, axes = pyplot.subplots(figsize=(7, 3.4), layout="constrained")
    bars = axes.barh(list(ours.milliseconds), ratios)
    axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set(xlabel=f"The time of {peer_name} / Reprise's")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--model", required=True, help="a checkpoint's folder")
    parser.add_argument("--peer", help="a command that serves it as the model m, on {port}")
    parser.add_argument("--peer-name", default="The peer")
    parser.add_argument("--cases", default="", help="a regular expression for their names")
    parser.add_argument("--plot", type=Path, help="draw the ratios into this image")
    arguments, flags = parser.parse_known_args()
    if arguments.plot and not arguments.peer:
        parser.error("--plot needs --peer")

    names = [name for name in CASES if re.search(arguments.cases, name)]
    serve = [str(program("reprise")), "serve", f"--model={arguments.model}", "--model-name=m"]
    # Random weights may repeat one token, which drafts would guess every time.
    serve += ["--draft=off", "--grpc-port=0", "--http-port={port}"]
    results = {"Reprise": run([*serve, *flags], names)}
    if arguments.peer:
        results[arguments.peer_name] = run(shlex.split(arguments.peer), names)
    print_table(results)
    if arguments.plot:
        plot(results["Reprise"], results[arguments.peer_name], arguments.peer_name, arguments.plot)


if __name__ == "__main__":
    main()
