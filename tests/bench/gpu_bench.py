"""Times Reprise beside the library floor on one GPU, and checks exactness in the same run.

Run it from the repository's root, after `./run build`:

    PYTHONPATH=tests python3 tests/bench/gpu_bench.py

A scheduler and a worker serve the Llama-3.1-8B shape with random weights, default settings and
drafts off. It prints Markdown tables, and needs PyTorch and about 70 GB of GPU memory.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_cases import Cases, write_model
from support import checkpoints
from support.programs import program
from support.servers import Launcher

HERE = Path(__file__).parent
SHAPE = HERE / "shapes" / "llama-3.1-8b"
WEIGHT_BYTES = 2 * 8_030_261_248
EMBEDDING_BYTES = 2 * 128_256 * 4096  # Of which a step reads only its rows.
KV_BYTES_PER_TOKEN = 32 * 2 * 8 * 128 * 2

DECODE_CASES = ((1, 1024), (16, 1024), (64, 1024), (128, 1024), (1, 32768))
PREFILL_REPEATS = {2048: 9, 8192: 9, 32768: 3}
LONG = 32768


@dataclass
class Floor:
    device: str
    bytes_per_second: float
    milliseconds: dict[tuple[str, int, int], float]  # By case, batch and context.

    @classmethod
    def measure(cls) -> "Floor":
        output = subprocess.check_output([sys.executable, HERE / "library_floor.py"], text=True)
        card, *cases = map(json.loads, output.splitlines())
        times = {(c["case"], c["batch"], c["context"]): c["floor_ms"] for c in cases}
        return cls(card["device"], card["copy_TB_s"] * 1e12, times)


@dataclass
class Comparison:
    case: str
    reprise_ms: float
    floor_ms: float
    bytes_read: int | None = None  # For a case that memory bounds.


def compare(cases: Cases, floor: Floor) -> list[Comparison]:
    rows = [
        Comparison(
            f"Decode step, {batch} x {context // 1024}k",
            cases.decode_step(batch, context),
            floor.milliseconds["decode", batch, context],
            WEIGHT_BYTES - EMBEDDING_BYTES + batch * context * KV_BYTES_PER_TOKEN,
        )
        for batch, context in DECODE_CASES
    ]
    return rows + [
        Comparison(
            f"Cold first token, {tokens:,}",
            cases.cold_first_token(tokens, repeats),
            floor.milliseconds["prefill", 1, tokens],
        )
        for tokens, repeats in PREFILL_REPEATS.items()
    ]


def print_comparisons(rows: list[Comparison], floor: Floor) -> None:
    print(f"\n{floor.device}, copying at {floor.bytes_per_second / 1e12:.2f} TB/s\n")
    print("| Case | Reprise, ms | Floor, ms | Ratio | Of copy bandwidth |\n|---|--:|--:|--:|--:|")
    for row in rows:
        rate = (row.bytes_read or 0) / row.reprise_ms * 1e3 / floor.bytes_per_second
        share = f"{rate:.0%}" if row.bytes_read else ""
        ratio = row.reprise_ms / row.floor_ms
        print(f"| {row.case} | {row.reprise_ms:.2f} | {row.floor_ms:.2f} | {ratio:.2f} | {share} |")


def print_service_cases(cases: Cases, rows: list[Comparison]) -> None:
    alone = next(row for row in rows if row.case.endswith(f"{LONG:,}"))
    warm = cases.warm_first_token(LONG, 128)
    print("\n| Case | Measured |\n|---|---|")
    print(
        f"| First token of 128 new on 32k cached | {warm:.1f} ms, "
        f"1/{alone.floor_ms / warm:.0f} of the 32k floor |"
    )
    gap, first_token = cases.interference(32, LONG)
    print(
        f"| 32 streams while a 32k prompt arrives | longest gap {gap:.0f} ms; its first token "
        f"{first_token / alone.reprise_ms:.2f}x of running alone |"
    )
    sampling = {"temperature": 0.8, "top_p": 0.95}
    cost = statistics.median(
        cases.decode_step(64, 1024, sampling) / cases.decode_step(64, 1024) - 1 for _ in range(3)
    )
    print(f"| Temperature 0.8 and top-p 0.95, batch 64 | {cost:+.1%} on greedy |")


def gpu_bytes_used() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def plot(rows: list[Comparison], device: str, path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 3.4), layout="constrained")
    bars = axes.barh([row.case for row in rows], [row.reprise_ms / row.floor_ms for row in rows])
    axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set(xlabel="Reprise's time / the library floor", title=f"Llama-3.1-8B shape, {device}")
    figure.savefig(path, dpi=110)


def reprise(*arguments: Any) -> None:
    print(f"\n$ reprise {arguments[0]}")
    subprocess.run([program("reprise"), *map(str, arguments)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, help="draw the ratios into this image")
    parser.add_argument("--conversations", type=Path, help="also serve this MT-Bench file")
    parser.add_argument("--tokenizer", type=Path, help="a folder with SmolLM2's tokenizer")
    arguments = parser.parse_args()

    floor = Floor.measure()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        model = Path(scratch) / "llama-3.1-8b-shape"
        words = write_model(SHAPE, arguments.tokenizer or checkpoints.real_model(), model)
        model_flags = [f"--model={model}", "--random-weights", "--device=cuda"]
        launcher = stack.enter_context(contextlib.closing(Launcher(Path(scratch))))
        not_ours = gpu_bytes_used()
        worker = launcher.start(
            program("reprise-worker"), *model_flags, "--draft=off", "--grpc-port=0"
        )
        scheduler = launcher.scheduler([worker])
        kv_bytes = scheduler.client().workers()[0].kv_capacity_tokens * KV_BYTES_PER_TOKEN
        expected = not_ours + WEIGHT_BYTES + kv_bytes
        at_start = gpu_bytes_used() - expected

        with contextlib.closing(Cases(scheduler.address, words)) as cases:
            rows = compare(cases, floor)
            print_comparisons(rows, floor)
            print_service_cases(cases, rows)
        print(
            f"| GPU memory that is neither weights nor KV | {at_start / 1e9:.2f} GB at start-up, "
            f"{(gpu_bytes_used() - expected) / 1e9:.2f} GB at the end |"
        )
        print(f"| The worker's host memory | {worker.resident_bytes() / 1e9:.2f} GB |")
        if arguments.plot:
            plot(rows, floor.device, arguments.plot)

        address = f"--address={scheduler.address}"
        if arguments.conversations:
            reprise("bench", address, f"--questions={arguments.conversations}")
        reprise("verify", address)
        worker.stop()
        reprise("verify", *model_flags)


if __name__ == "__main__":
    main()
