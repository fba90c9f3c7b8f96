"""Times scoring against a prefill, and checking a receipt against generating its reply.

    PYTHONPATH=tests python3 tests/bench/scoring_bench.py

A scheduler and a worker serve the Llama-3.1-8B shape on one GPU, with random weights, default
settings and drafts off. Times are medians, as a client sees them. It prints a Markdown table.
"""

import argparse
import contextlib
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gpu_cases import Fields, write_model
from support import checkpoints
from support.http_client import COMPLETIONS, fetch
from support.programs import program
from support.servers import Launcher, Server

SHAPE = Path(__file__).parent / "shapes" / "llama-3.1-8b"
SCORED_TOKENS = 8192
PROMPT_TOKENS = 128
REPLY_TOKENS = 1000
REPEATS = 7


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return 1e3 * (time.perf_counter() - start), result


def print_row(case: str, times: list[float], baseline: list[float]) -> None:
    ms, base = statistics.median(times), statistics.median(baseline)
    ratio = f"{ms / base:.2f}x" if ms >= base / 2 else f"1/{base / ms:.0f}"
    print(f"| {case} | {ms:.1f} | {base:.1f} | {ratio} |", flush=True)


def time_scoring(service: Server) -> None:
    client = service.client()
    ids = random.Random(1).choices(range(1000), k=SCORED_TOKENS)
    prefill = partial(client.generate, tokens={"ids": ids}, max_tokens=1, bypass_cache=True)
    rest = [{"tokens": {"ids": ids[1:]}}]
    score = partial(client.score, tokens={"ids": ids[:1]}, continuations=rest, bypass_cache=True)
    echo = {"prompt": ids, "max_tokens": 0, "echo": True, "logprobs": 1, "bypass_cache": True}

    def over_http() -> None:
        if (answer := fetch(service, COMPLETIONS, echo)).status != 200:
            raise RuntimeError(answer.text)

    cases: dict[str, Callable[[], Any]] = {
        "`Score`": score,
        "`Score` with the 20 likeliest": partial(score, top_logprobs=20),
        "`echo` with `logprobs: 1`": over_http,
    }
    for name, case in cases.items():
        # In turns, so that both meet the same clock speed.
        pairs = [(timed(case)[0], timed(prefill)[0]) for _ in range(REPEATS)]
        print_row(
            f"{name}, 8k tokens, against their prefill",
            [p[0] for p in pairs],
            [p[1] for p in pairs],
        )


def time_checking(service: Server, name: str, fields: Fields) -> None:
    client = service.client()
    prompt = {"ids": random.Random(2).choices(range(1000), k=PROMPT_TOKENS)}
    generate = partial(client.generate, tokens=prompt, max_tokens=REPLY_TOKENS, receipt=True)
    generating, reply = timed(partial(generate, **fields, bypass_cache=True))
    if len(json.loads(reply.finish.receipt)["token_ids"]) != REPLY_TOKENS:
        raise RuntimeError("the reply ended early")
    checks = [timed(partial(client.replay, reply.finish.receipt)) for _ in range(REPEATS)]
    if not all(verdict.holds for _, verdict in checks):
        raise RuntimeError(f"the receipt does not hold: {checks}")
    print_row(
        f"`Replay`, 1,000 tokens {name}, against generating", [ms for ms, _ in checks], [generating]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokenizer", type=Path, help="a folder with SmolLM2's tokenizer")
    arguments = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Launcher(Path(scratch))) as launcher,
    ):
        model = Path(scratch) / "llama-3.1-8b-shape"
        write_model(SHAPE, arguments.tokenizer or checkpoints.real_model(), model)
        flags = [f"--model={model}", "--random-weights", "--device=cuda", "--draft=off"]
        service = launcher.scheduler(
            [launcher.start(program("reprise-worker"), *flags, "--grpc-port=0")]
        )
        print(f"{service.client().workers()[0].device}\n")
        print("| Case | ms | Baseline, ms | Ratio |\n|---|--:|--:|--:|")
        time_scoring(service)
        sampling = {"temperature": 0.8, "top_p": 0.95, "seed": 1}
        time_checking(service, "sampled", {"sampling": sampling, "ignore_eos": True})
        time_checking(
            service,
            "under a regex",
            {
                "sampling": sampling,
                "constraint": {"regex": "( [a-z]+)+"},
                "min_tokens": REPLY_TOKENS,
            },
        )


if __name__ == "__main__":
    main()
