"""What constraints cost a batch, its unconstrained neighbours, and the first token.

Run it from the repository's root, after `./run build`:

    PYTHONPATH=tests python3 tests/bench/constraint_bench.py

A scheduler and a worker serve the Llama-3.1-8B shape with random weights and drafts off. Each
stream has a schema of its own, with bounded strings and numbers, enums, a date and optional keys.
"""

import argparse
import contextlib
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from gpu_cases import CLIENT_PROCESSES, Fields, run_streams, token_times, write_model
from support import checkpoints
from support.client import Client
from support.programs import program
from support.servers import Launcher

SHAPE = Path(__file__).parent / "shapes" / "llama-3.1-8b"
REPLY, FIRST, LAST = 112, 32, 96  # Steps are timed between these two tokens of a reply.


def make_schema(chance: random.Random, words: list[str]) -> str:
    """A long list of records. Its strings are bounded, or random weights would never end one."""

    def word() -> str:
        return chance.choice(words).strip()

    kinds: list[dict[str, Any]] = [
        {"type": "string", "maxLength": chance.randint(20, 60)},
        {"type": "string", "minLength": 1, "maxLength": chance.randint(20, 60)},
        {"type": "string", "format": "date"},
        {"type": "string", "pattern": f"^[A-Z]{{2}}-[0-9]{{{chance.randint(2, 6)}}}$"},
        {"type": "integer", "minimum": 0, "maximum": chance.randint(10, 10_000)},
        {"enum": [word() for _ in range(5)]},
        {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 2},
    ]
    chance.shuffle(kinds)
    properties = {f"{word()}_{word()}": kind for kind in kinds}
    record = {"type": "object", "properties": properties, "additionalProperties": False}
    record |= {"required": chance.sample(list(properties), 6)}
    return json.dumps({"type": "array", "items": record, "minItems": 50})


def step_times(pool: ProcessPoolExecutor, address: str, requests: list[Fields]) -> list[float]:
    """Each stream's mean gap between tokens, in milliseconds."""
    start = time.monotonic() + 0.3
    shares = [requests[i::CLIENT_PROCESSES] for i in range(CLIENT_PROCESSES)]
    futures = [pool.submit(run_streams, address, share, start) for share in shares]
    parts = [future.result() for future in futures]
    streams = [parts[i % CLIENT_PROCESSES][i // CLIENT_PROCESSES] for i in range(len(requests))]
    if max(times[0] for times in streams) > min(times[FIRST] for times in streams):
        print("Not all streams had begun when the timed steps did.")
    return [1e3 * (times[LAST] - times[FIRST]) / (LAST - FIRST) for times in streams]


def first_token(client: Client, fields: Fields) -> float:
    sent = time.monotonic()
    return 1e3 * (token_times(client, fields | {"max_tokens": 1})[0] - sent)


def measure(address: str, words: list[str], streams: int, context: int, rounds: int) -> None:
    chance = random.Random(1)
    client = Client(address)
    prompts: list[Fields] = [
        {"tokens": {"ids": chance.choices(range(1000), k=context + 1)}, "max_tokens": REPLY}
        | {"sampling": {"temperature": 0}}
        for _ in range(streams)
    ]

    def constrained(prompt: Fields) -> Fields:
        return prompt | {"constraint": {"json_schema": make_schema(chance, words)}}

    free = [prompt | {"ignore_eos": True} for prompt in prompts]
    run_streams(address, [constrained(prompt) | {"max_tokens": 1} for prompt in prompts], 0)
    plain, masked, neighbour = [], [], []
    with ProcessPoolExecutor(CLIENT_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_streams, *zip(*[(address, [], 0.0)] * CLIENT_PROCESSES, strict=True)))
        for _ in range(rounds):
            plain.append(statistics.median(step_times(pool, address, free)))
            masked.append(statistics.mean(step_times(pool, address, [*map(constrained, prompts)])))
            neighbour.append(
                step_times(pool, address, [free[0], *map(constrained, prompts[1:])])[0]
            )

    base = statistics.median(plain)
    print("| Case | Milliseconds | Against no constraint |\n|---|--:|--:|")
    for case, times in (
        (f"Decode step, {streams} unconstrained streams", plain),
        (f"Decode step, {streams} streams with {streams} new schemas", masked),
        (f"Decode step of an unconstrained stream beside {streams - 1} of those", neighbour),
    ):
        step = statistics.median(times)
        print(f"| {case} | {step:.2f} | {step / base - 1:+.1%} |")

    samples = []
    for _ in range(10 * rounds):
        request = constrained(prompts[0])
        samples.append([first_token(client, fields) for fields in (free[0], request, request)])
    firsts = [statistics.median(column) for column in zip(*samples, strict=True)]
    for case, first in zip(("no schema", "a new schema", "a known schema"), firsts, strict=True):
        print(f"| First token with {case} | {first:.2f} | {first - firsts[0]:+.2f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokenizer", type=Path, help="a folder with SmolLM2's tokenizer")
    parser.add_argument("--shape", type=Path, default=SHAPE, help="a folder with a config.json")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        model = Path(scratch) / "shape"
        words = write_model(arguments.shape, arguments.tokenizer or checkpoints.real_model(), model)
        launcher = stack.enter_context(contextlib.closing(Launcher(Path(scratch))))
        flags = [f"--model={model}", "--random-weights", f"--device={arguments.device}"]
        worker = launcher.start(program("reprise-worker"), *flags, "--draft=off", "--grpc-port=0")
        address = launcher.scheduler([worker], "--log-level=warning").address
        measure(address, words, arguments.streams, arguments.context, arguments.rounds)


if __name__ == "__main__":
    main()
