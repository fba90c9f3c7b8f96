"""Checks and times tensor parallelism on the GPUs that this machine has.

Run it from the repository's root, after `./run test` has built the benchmarks:

    PYTHONPATH=tests python3 tests/bench/tp_bench.py

On one GPU it times one rank's share of a TP4 step, with communication left out, beside the library
floor for that share. On four it first verifies that four ranks over NCCL give the bits of one, and
times their whole step too. The 70B shape needs about 60 GB on each GPU.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from support.programs import program

HERE = Path(__file__).parent
RANKS = 4

# By name: the case as step_bench spells it, and as library_floor.py does.
CASES = {
    "Decode, 1 x 1k": ("1x1@1023", ("decode", 1, 1024)),
    "Decode, 64 x 1k": ("64x1@1023", ("decode", 64, 1024)),
    "Prefill, 8k": ("1x8192@0", ("prefill", 1, 8192)),
}


def shape(model: str) -> Path:
    return HERE / "shapes" / f"llama-3.1-{model}"


def floor_ms(model: str) -> list[float]:
    command = [sys.executable, str(HERE / "library_floor.py"), f"--model={model}", f"--tp={RANKS}"]
    _, *rows = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    times = {(row["case"], row["batch"], row["context"]): row["floor_ms"] for row in rows}
    return [times[case] for _, case in CASES.values()]


def step_ms(model: str, *flags: str) -> list[float]:
    cases = ",".join(case for case, _ in CASES.values())
    command = [program("step_bench"), f"--model={shape(model)}", f"--tp={RANKS}", *flags]
    output = subprocess.check_output([*command, f"--cases={cases}"], text=True)
    return [float(time) for time in re.findall(r": +([\d.]+) ms", output)]


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=("8b", "70b"), default=("8b", "70b"))
    arguments = parser.parse_args()
    gpus = torch.cuda.device_count()
    if gpus >= RANKS:
        verify = [program("reprise"), "verify", f"--model={shape('8b')}", "--random-weights"]
        subprocess.run([*verify, f"--tp={RANKS}"], check=True)
    else:
        print(f"With {gpus} of {RANKS} GPUs, the whole step is neither verified nor timed.")

    print("\n| Shape | Step | One rank, ms | Floor, ms | Ratio | Four ranks, ms |")
    print("|---|---|---|---|---|---|")
    for model in arguments.models:
        shares, floors = step_ms(model), floor_ms(model)
        wholes = [f"{ms:.2f}" for ms in step_ms(model, "--all-ranks")] if gpus >= RANKS else []
        for row, name in enumerate(CASES):
            share, floor, whole = shares[row], floors[row], wholes[row] if wholes else "not run"
            times = f"{share:.2f} | {floor:.2f} | {share / floor:.2f} | {whole}"
            print(f"| {model.upper()} | {name} | {times} |", flush=True)


if __name__ == "__main__":
    main()
