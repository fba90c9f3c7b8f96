"""Plots what `reprise simulate` finds for each routing policy, and prints it as a table.

Usage: plot_routing.py OUTPUT.svg TRACE...
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

REPRISE = Path(os.environ.get("REPRISE_BUILD_DIR", "build")) / "bin/reprise"
WORKERS = 8
CACHE_SIZES = [112_500, 225_000, 450_000, 900_000, 1_800_000]
TABLE_SIZE = 450_000
POLICIES = {"prefix": "C0", "round-robin": "C1", "longest-prefix": "C3"}


def simulate(trace: str, routing: str, tokens: int) -> dict[str, float]:
    flags = [f"--workers={WORKERS}", f"--kv-cache-tokens={tokens}", f"--routing={routing}"]
    result: dict[str, float] = json.loads(
        subprocess.check_output([str(REPRISE), "simulate", "--json", f"--trace={trace}", *flags])
    )
    return result


def main(output: str, *traces: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reprise"})
    figure, axes = plt.subplots(
        2,
        len(traces),
        figsize=(9, 5.5),
        sharex=True,
        sharey="row",
        squeeze=False,
        height_ratios=[2, 1],
    )
    for trace, reuse, balance in zip(traces, *axes, strict=True):
        for routing, colour in POLICIES.items():
            runs = [simulate(trace, routing, tokens) for tokens in CACHE_SIZES]
            style = {"marker": "o", "color": colour, "label": routing}
            reuse.plot(CACHE_SIZES, [100 * run["reuse"] for run in runs], **style)
            balance.plot(CACHE_SIZES, [run["busiest_over_mean"] for run in runs], **style)
            row = runs[CACHE_SIZES.index(TABLE_SIZE)]
            print(
                f"{Path(trace).stem} {routing}: reuse {row['reuse']:.1%},",
                f"busiest {row['busiest_over_mean']:.2f}, pooled {row['pooled_lru_reuse']:.1%},",
                f"unbounded {row['unbounded_reuse']:.1%}",
            )
        pooled = [100 * run["pooled_lru_reuse"] for run in runs]
        reuse.plot(CACHE_SIZES, pooled, "k--", label="one pooled LRU cache")
        reuse.set(title=Path(trace).stem, ylabel="Prompt tokens reused, %", xscale="log")
        balance.set(xlabel=f"Tokens in each of {WORKERS} caches", ylabel="Busiest / mean")
        balance.set_xticks(CACHE_SIZES, [f"{tokens / 1000:,g}k" for tokens in CACHE_SIZES])
        balance.minorticks_off()
    axes[0][0].legend(frameon=False)
    figure.tight_layout()
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
