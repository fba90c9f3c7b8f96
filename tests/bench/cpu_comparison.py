"""Times Reprise beside llama.cpp on this CPU, with SmolLM2-135M's bf16 weights.

Run it from the repository's root, after `./run test`. pip compiles llama.cpp for this processor:

    pip install -r tests/bench/requirements-llama-cpp.txt
    PYTHONPATH=tests python3 tests/bench/cpu_comparison.py

It prints Markdown tables. Reprise is timed at a gRPC client, through the scheduler, with default
settings and drafts off, and those two processes take their time from the same cores.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from llama_cpp_peer import LlamaCpp, build_description, write_gguf
from support import checkpoints
from support.programs import program
from support.servers import Launcher

WEIGHT_BYTES = 2 * 134_515_008
KV_BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 2
DECODE_PROMPT = 129
DECODE_STEPS = 64
IDLE_SECONDS = 10
GREEDY = {"temperature": 0}


class Reprise:
    """A worker behind a scheduler. Times are in seconds."""

    def __init__(self, launcher: Launcher, model: Path, threads: int) -> None:
        flags = [f"--model={model}", "--device=cpu", f"--threads={threads}", "--draft=off"]
        self.worker = launcher.start(program("reprise-worker"), *flags, "--grpc-port=0")
        self.scheduler = launcher.scheduler([self.worker])
        self.client = self.scheduler.client()

    def first_token(self, prompt: list[int]) -> float:
        sent = time.monotonic()
        reply = self.client.generate(tokens={"ids": prompt}, max_tokens=1, sampling=GREEDY)
        if reply.start.cached_tokens:
            raise RuntimeError("a cold prompt was found in the cache")
        return time.monotonic() - sent

    def decode_step(self, prompts: list[list[int]], steps: int) -> float:
        """From sending all the requests, with their prompts cached, to their last token."""
        for prompt in prompts:
            self.first_token(prompt)
        fields = {"max_tokens": steps, "ignore_eos": True, "sampling": GREEDY}
        sent = time.monotonic()
        streams = [self.client.stream(tokens={"ids": prompt}, **fields) for prompt in prompts]
        tokens = sum(len(response.delta.token_ids) for stream in streams for response in stream)
        return (time.monotonic() - sent) * len(prompts) / tokens

    def greedy_reply(self, prompt: list[int], tokens: int) -> list[int]:
        reply = self.client.generate(tokens={"ids": prompt}, max_tokens=tokens, sampling=GREEDY)
        return list(reply.token_ids)


@dataclass(frozen=True)
class Case:
    name: str
    sequences: int
    prompt_tokens: int
    steps: int = 0  # Of decoding. With none, the prefill is what is timed.

    def tokens_per_second(self, engine: Reprise | LlamaCpp) -> float:
        prompts = [random.choices(range(1000), k=self.prompt_tokens) for _ in range(self.sequences)]
        if self.steps:
            return self.sequences / engine.decode_step(prompts, self.steps)
        return self.prompt_tokens / engine.first_token(prompts[0])


SHORT_PREFILL = Case("Prefill, 512 tokens", 1, 512)
LONG_PREFILL = Case("Prefill, 2,048 tokens", 1, 2048)
DECODE_ONE = Case("Decode, batch 1", 1, DECODE_PROMPT, DECODE_STEPS)
DECODE_EIGHT = Case("Decode, batch 8", 8, DECODE_PROMPT, DECODE_STEPS)


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """They take turns, so that a change in the machine's speed touches all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(series) for series in zip(*results, strict=True)]


def cpu_bench(name: str, counter: str) -> float:
    flags = [f"--benchmark_filter={name}/", "--benchmark_format=json", "--benchmark_min_time=0.2"]
    report = json.loads(subprocess.check_output([program("cpu_bench"), *flags]))
    return float(report["benchmarks"][0][counter])


def check_same_model(reprise: Reprise, peer: LlamaCpp) -> None:
    """On a list that leaves the model no doubt, so that the engines' rounding cannot matter."""
    prompt = list(reprise.client.tokenize(text="January, February, March, April,").tokens)
    ours, theirs = reprise.greedy_reply(prompt, 12), peer.greedy_reply(prompt, 12)
    if ours != theirs:
        raise RuntimeError(f"the engines run different models: {ours} against {theirs}")


def compare(reprise: Reprise, weights: Path, threads: int, rounds: int) -> None:
    print("| Tokens a second | Reprise | llama.cpp | With flash attention | Against the better |")
    print("|---|--:|--:|--:|--:|")
    for case in (SHORT_PREFILL, LONG_PREFILL, DECODE_ONE, DECODE_EIGHT):
        room = case.prompt_tokens + case.steps
        peers = [LlamaCpp(weights, threads, flash, case.sequences, room) for flash in (False, True)]
        for peer in peers:
            check_same_model(reprise, peer)
        engines: list[Reprise | LlamaCpp] = [reprise, *peers]
        measures = [partial(case.tokens_per_second, engine) for engine in engines]
        ours, plain, flash = medians(rounds, *measures)
        ratio = ours / max(plain, flash)
        print(f"| {case.name} | {ours:,.0f} | {plain:,.0f} | {flash:,.0f} | {ratio:.2f}x |")


def print_bandwidth(reprise: Reprise, threads: int, rounds: int) -> None:
    step_bytes = WEIGHT_BYTES + (DECODE_PROMPT + DECODE_STEPS // 2) * KV_BYTES_PER_TOKEN
    limit = partial(cpu_bench, f"ReadMemory/threads:{threads}", "bytes_per_second")
    decode = f"Decode/threads:{threads}/batch:1/context:128"
    rates: list[float] = []

    def share_at_the_client() -> float:
        rates.append(DECODE_ONE.tokens_per_second(reprise))
        return rates[-1] * step_bytes / limit()

    share_of_the_step = partial(cpu_bench, decode, "share_of_bandwidth")
    bandwidth, step, served = medians(rounds, limit, share_of_the_step, share_at_the_client)
    print(
        f"| Batch 1's share of {bandwidth / 1e9:.0f} GB/s | {step:.0%} for the step, "
        f"{served:.0%} at the client, which got {statistics.median(rates):.0f} tokens a second |"
    )


def print_footprint(reprise: Reprise) -> None:
    kv_bytes = reprise.client.workers()[0].kv_cached_tokens * KV_BYTES_PER_TOKEN
    print(
        f"| The worker's resident memory | {reprise.worker.resident_bytes() / 1e6:.0f} MB, with "
        f"{WEIGHT_BYTES / 1e6:.0f} MB of weights and {kv_bytes / 1e6:.0f} MB of KV |"
    )
    servers = (reprise.worker, reprise.scheduler)
    worker, scheduler = (server.share_of_a_core(IDLE_SECONDS) for server in servers)
    print(f"| Share of a core when idle | worker {worker:.2%}, scheduler {scheduler:.2%} |")


def print_sharing(first: Reprise, second: Reprise, rounds: int) -> None:
    def together(case: Case) -> float:
        with ThreadPoolExecutor(2) as threads:
            return 2 * min(threads.map(case.tokens_per_second, (first, second)))

    for case in (SHORT_PREFILL, DECODE_ONE):
        one, two = medians(rounds, partial(case.tokens_per_second, first), partial(together, case))
        print(f"| {case.name}: two workers on the same cores | {two / one:.2f}x of one alone |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="each figure is their median")
    arguments = parser.parse_args()
    threads, rounds = arguments.threads, arguments.rounds

    model = checkpoints.real_model()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        weights = Path(scratch) / "model.gguf"
        write_gguf(model, weights)
        launcher = stack.enter_context(contextlib.closing(Launcher(Path(scratch))))
        reprise = Reprise(launcher, model, threads)
        print(f"{reprise.client.workers()[0].device}; {build_description()}\n")
        compare(reprise, weights, threads, rounds)
        print("\n| Case | Measured |\n|---|---|")
        print_bandwidth(reprise, threads, rounds)
        print_footprint(reprise)
        print_sharing(reprise, Reprise(launcher, model, threads), rounds)


if __name__ == "__main__":
    main()
