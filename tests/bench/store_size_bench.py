"""Measures a worker's start-up and memory against the number of chunks in its --kv-dir.

Usage: PYTHONPATH=tests store_size_bench.py [CHUNKS...]

The model is a tiny one, so that the store is most of the cost. Start-up reads no chunk, so the
files are sparse, and named after one that the worker wrote.
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import checkpoints
from support.protos import worker as pb
from support.servers import Launcher
from support.worker_peer import Peer, request

KEY_BYTES = 32


def add_chunks(sample: Path, count: int) -> None:
    kind_and_tenant, size = sample.name.rsplit("-", 1)[0], sample.stat().st_size
    for _ in range(count):
        with open(
            sample.with_name(f"{kind_and_tenant}-{os.urandom(KEY_BYTES).hex()}.kv"), "x"
        ) as f:
            f.truncate(size)


def start_up(launch: Launcher, model: Path, flags: list[str], chunks: int) -> list[float]:
    """Seconds, CPU seconds and peak MiB until a scheduler would know of every chunk."""
    began = time.monotonic()
    peer = Peer(launch.worker(model, *flags))
    known = 0
    for message in peer.stub.Watch(pb.WatchRequest()):
        known += sum(len(event.stored.keys) for event in message.events) // KEY_BYTES
        if known >= chunks:
            break
    server = peer.server
    cost = [
        time.monotonic() - began,
        server.cpu_seconds(),
        server.resident_bytes(peak=True) / 2**20,
    ]
    server.kill()
    return cost


def main(counts: list[int]) -> None:
    with (
        tempfile.TemporaryDirectory() as temp,
        contextlib.redirect_stdout(None),  # The launcher prints every log.
        contextlib.closing(Launcher(Path(temp))) as launch,
    ):
        model = checkpoints.write_checkpoint(Path(temp, "model"))
        flags = ["--threads=1", f"--kv-dir={temp}/kv", "--kv-disk-gb=10000"]
        first = launch.worker(model, *flags)
        Peer(first).generate(request(70))
        first.stop()
        (sample,) = Path(temp, "kv").glob("*.kv")
        rows, stored = [], 1
        for chunks in sorted(counts):
            add_chunks(sample, chunks - stored)
            stored = chunks
            runs = [start_up(launch, model, flags, chunks) for _ in range(3)]
            seconds, cpu, memory = map(statistics.median, zip(*runs, strict=True))
            rows.append(f"| {chunks:,} | {seconds:.2f} | {cpu:.2f} | {memory:.0f} |")
    print(
        "| Chunks | Start-up, s | CPU, s | Peak memory, MiB |\n|--:|--:|--:|--:|", *rows, sep="\n"
    )


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1, 20_000, 200_000])
