"""What LoRA adapters cost a batch that decodes, and a prompt's first token.

Run it from the repository's root, after `./run build`:

    PYTHONPATH=tests python3 tests/bench/adapters_bench.py

A scheduler and a worker serve the Llama-3.1-8B shape with random weights and drafts off. Each
adapter has random factors on all seven projections of every layer.
"""

import argparse
import contextlib
import multiprocessing
import random
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from constraint_bench import REPLY, SHAPE, first_token, step_times
from gpu_cases import CLIENT_PROCESSES, Fields, run_streams
from support.adapters import adapters_flag, write_adapter
from support.client import Client
from support.programs import program
from support.servers import Launcher


def measure(address: str, adapters: list[str], streams: int, context: int, rounds: int) -> None:
    chance = random.Random(1)
    base: list[Fields] = [
        {"tokens": {"ids": chance.choices(range(256), k=context + 1)}, "max_tokens": REPLY}
        | {"sampling": {"temperature": 0}, "ignore_eos": True}
        for _ in range(streams)
    ]
    spread = [fields | {"model": adapters[i % len(adapters)]} for i, fields in enumerate(base)]
    cases = {
        "the base model": base,
        "one adapter": [fields | {"model": adapters[0]} for fields in base],
        f"{len(adapters)} adapters": spread,
    }
    for requests in cases.values():
        run_streams(address, [fields | {"max_tokens": 1} for fields in requests], 0)
    times: dict[str, list[float]] = {case: [] for case in cases}
    with ProcessPoolExecutor(CLIENT_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_streams, *zip(*[(address, [], 0.0)] * CLIENT_PROCESSES, strict=True)))
        for _ in range(rounds):
            for case, requests in cases.items():
                times[case].append(statistics.median(step_times(pool, address, requests)))

    print("| Case | Milliseconds | Against the base model |\n|---|--:|--:|")
    steps = [statistics.median(each) for each in times.values()]
    for case, step in zip(cases, steps, strict=True):
        print(f"| Decode step, {streams} streams on {case} | {step:.2f} | {step / steps[0]:.3f}x |")
    client = Client(address)
    firsts = [
        statistics.median(first_token(client, fields | {"bypass_cache": True}) for _ in range(9))
        for fields in (base[0], spread[0])
    ]
    for case, first in zip(("the base model", "an adapter"), firsts, strict=True):
        print(f"| First token after {context} on {case} | {first:.2f} | {first / firsts[0]:.3f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=Path, default=SHAPE, help="a folder with a config.json")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--adapters", type=int, default=16)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        names = [f"adapter{seed}" for seed in range(arguments.adapters)]
        with ProcessPoolExecutor() as pool:
            written = {
                name: pool.submit(
                    write_adapter,
                    Path(scratch) / name,
                    arguments.shape,
                    seed=seed,
                    rank=arguments.rank,
                    deviation=0.02,
                )
                for seed, name in enumerate(names)
            }
        launcher = stack.enter_context(contextlib.closing(Launcher(Path(scratch))))
        flags = [f"--model={arguments.shape}", "--random-weights", f"--device={arguments.device}"]
        flags += [adapters_flag(**{name: folder.result() for name, folder in written.items()})]
        worker = launcher.start(program("reprise-worker"), *flags, "--draft=off", "--grpc-port=0")
        address = launcher.scheduler([worker], "--log-level=warning").address
        measure(address, names, arguments.streams, arguments.context, arguments.rounds)


if __name__ == "__main__":
    main()
