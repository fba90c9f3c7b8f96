"""What a round of trained drafts costs, in plain decode steps.

Run it from the repository's root, after `./run build`. Other arguments go to the workers:

    PYTHONPATH=tests python3 tests/bench/draft_round_bench.py

The model and the drafters have random weights. A bias makes both pick one token, so every draft is
kept and every round is as long as the batch allows. A drafter pays where its rounds give more
tokens than they cost steps.
"""

import argparse
import contextlib
import multiprocessing
import random
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from constraint_bench import SHAPE
from gpu_cases import CLIENT_PROCESSES, Fields, run_streams
from support.programs import program
from support.servers import Launcher
from support.worker_peer import Peer

DRAFTERS = [SHAPE.with_name(f"{SHAPE.name}-{kind}") for kind in ("eagle3", "dflash")]
TIMED = 840  # The tokens of a reply after its first. They make whole rounds of up to eight.


def time_rounds(
    pool: ProcessPoolExecutor, address: str, peer: Peer, streams: int, context: int
) -> tuple[float, float]:
    """A round's milliseconds and its tokens."""
    chance = random.Random(streams)
    requests: list[Fields] = [
        {"tokens": {"ids": chance.choices(range(256), k=context + 1)}, "max_tokens": TIMED + 1}
        | {"sampling": {"temperature": 0, "logit_bias": {7: 100}}, "ignore_eos": True}
        for _ in range(streams)
    ]
    run_streams(address, [fields | {"max_tokens": 1} for fields in requests], 0)
    before = peer.metrics()["accepted_tokens_total"]
    shares = [requests[i::CLIENT_PROCESSES] for i in range(CLIENT_PROCESSES)]
    parts = [pool.submit(run_streams, address, share, 0) for share in shares]
    seconds = statistics.median(t[-1] - t[0] for part in parts for t in part.result())
    rounds = TIMED - (peer.metrics()["accepted_tokens_total"] - before) / streams
    return 1e3 * seconds / rounds, TIMED / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--shape", type=Path, default=SHAPE, help="a folder with a config.json")
    parser.add_argument("--drafters", type=Path, nargs="+", default=DRAFTERS, help="the same")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--context", type=int, default=640, help="before a reply of 841 tokens")
    options, flags = parser.parse_known_args()
    flags += [f"--model={options.shape}", "--random-weights", "--grpc-port=0", "--metrics-port=0"]
    ways = {"None": "--draft=off"} | {d.name: f"--draft-model={d}" for d in options.drafters}

    rows = [
        "| Drafter | Streams | A round, ms | Its tokens | In plain steps |",
        "|---|--:|--:|--:|--:|",
    ]
    plain: dict[int, float] = {}
    with ProcessPoolExecutor(CLIENT_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        for name, way in ways.items():
            with (
                tempfile.TemporaryDirectory() as logs,
                contextlib.closing(Launcher(Path(logs))) as launch,
            ):
                worker = launch.start(program("reprise-worker"), way, *flags)
                address = launch.scheduler([worker], "--log-level=warning").address
                # This starts the pool's processes.
                idle: list[tuple[str, list[Fields], float]] = [(address, [], 0)] * CLIENT_PROCESSES
                list(pool.map(run_streams, *zip(*idle, strict=True)))
                for streams in options.streams:
                    ms, tokens = time_rounds(pool, address, Peer(worker), streams, options.context)
                    cost = ms / plain.setdefault(streams, ms)
                    rows.append(f"| {name} | {streams} | {ms:.2f} | {tokens:.2f} | {cost:.2f} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
