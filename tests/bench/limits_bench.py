"""A scheduler's CPU time and peak memory for one request: over each limit, and under them.

Usage: PYTHONPATH=tests limits_bench.py [over | under | tokenize]

It has the real model's tokenizer, and a stand-in worker that computes nothing. Every request gets
a new scheduler, so that nothing is remembered.
"""

import contextlib
import functools
import json
import random
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import checkpoints, excess
from support.http_client import CHAT, COMPLETIONS, fetch
from support.servers import Launcher
from support.stand_in_worker import StandInWorker

Body = dict[str, Any]
ROUNDS = 3
VOCABULARY = 49152
SCALES = (1, 10, 100)


def prose(words: int, seed: int = 0) -> str:
    stock = "the keeper lit her lamp early, and waited for 12 boats to come home.".split()  # noqa: SIM905
    return " ".join(random.Random(seed).choices(stock, k=words))


def chat(turns: int) -> Body:
    return {"messages": [{"role": "user", "content": prose(100, turn)} for turn in range(turns)]}


def with_tools(count: int) -> Body:
    properties = {f"p{i}": {"type": "string", "description": prose(10)} for i in range(10)}
    tools = [
        {
            "type": "function",
            "function": {"name": f"f{i}", "parameters": {"properties": properties}},
        }
        for i in range(count)
    ]
    return chat(1) | {"tools": tools}


# Each makes a request of a multiple of its usual size.
SHAPES: dict[str, Callable[[int], Body]] = {
    "A chat of 64 messages of 100 words": lambda scale: chat(64 * scale),
    "A text of 8,000 words": lambda scale: {"prompt": prose(8000 * scale)},
    "A text of 40,000 spaces": lambda scale: {"prompt": " " * 40_000 * scale},
    "8,000 token ids": lambda scale: {"prompt": [i % VOCABULARY for i in range(8000 * scale)]},
    "16 tools of 10 parameters": lambda scale: with_tools(16 * scale),
    "A reply of 200 tokens with 5 alternatives each": lambda scale: (
        chat(1) | {"max_tokens": 200 * scale, "top_logprobs": 5}
    ),
}


def ask_over_http(body: Body, server: Any) -> None:
    answer = fetch(server, CHAT if "messages" in body else COMPLETIONS, body)
    assert answer.status == 200, answer.text


def ask_over_grpc(body: Body, server: Any) -> None:
    fields = dict(body)
    if "messages" in fields:
        tools = map(json.dumps, fields.pop("tools", []))
        fields["chat"] = {"messages": fields.pop("messages"), "tools": tools}
    elif isinstance(prompt := fields.pop("prompt"), str):
        fields["text"] = prompt
    else:
        fields["tokens"] = {"ids": prompt}
    server.client().generate(**fields)


def tokenize(text: str, server: Any) -> None:
    server.client(options=[("grpc.max_receive_message_length", -1)]).tokenize(text=text)


def expect_refusal(case: Any, server: Any) -> None:
    code, message = case.send(server)
    assert code == case.code and case.words in message, (code, message)


def cost(launch: Any, worker: Any, ask: Callable[[Any], None]) -> tuple[float, float]:
    """Milliseconds of CPU time, and MiB by which resident memory peaked above its level before."""
    server = launch.scheduler([worker], "--warm-ahead=false")
    for warm_up in (ask_over_grpc, ask_over_http):
        warm_up(chat(1) | {"max_tokens": 1}, server)
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    seconds, resident = server.cpu_seconds(), server.resident_bytes()
    ask(server)
    used = (
        1000 * (server.cpu_seconds() - seconds),
        (server.resident_bytes(peak=True) - resident) / 2**20,
    )
    server.kill()
    worker.chunks.clear()
    return used


def over_the_limits(launch: Any, model: Path) -> None:
    worker = StandInWorker(model, vocabulary=VOCABULARY, max_context=excess.CONTEXT)
    print("| Limit | CPU, ms | Peak, MiB |\n|---|--:|--:|")
    for name, case in excess.EXCESSES.items():
        time, memory = cost(launch, worker, functools.partial(expect_refusal, case))
        print(f"| {name} | {time:.0f} | {memory:.0f} |", flush=True)
    worker.stop()


def under_the_limits(launch: Any, model: Path) -> None:
    worker = StandInWorker(model, vocabulary=VOCABULARY, max_context=1 << 21, chunk_tokens=64)
    print("| Usual size | Over | " + " | ".join(f"{scale}x" for scale in SCALES) + " |")
    print("|---|---|" + "--:|" * len(SCALES))
    for name, shape in SHAPES.items():
        for protocol, ask in (("gRPC", ask_over_grpc), ("HTTP", ask_over_http)):
            cells = []
            for scale in SCALES:
                body = {"max_tokens": 1, "ignore_eos": True} | shape(scale)
                runs = [cost(launch, worker, functools.partial(ask, body)) for _ in range(ROUNDS)]
                time, memory = map(min, zip(*runs, strict=True))
                cells.append(f"{time:.1f} ms, {max(memory, 0):.1f} MiB")
            print(f"| {name} | {protocol} | {' | '.join(cells)} |", flush=True)
    worker.stop()


def tokenize_the_most(launch: Any, model: Path) -> None:
    worker = StandInWorker(model, vocabulary=VOCABULARY)
    print("| `Tokenize`, of nearly 32 MiB | CPU, ms | Peak, MiB |\n|---|--:|--:|")
    size = excess.MAX_REQUEST_BYTES - 1000
    for name, text in {"Words": prose(size // 4)[:size], "Spaces": " " * size}.items():
        time, memory = cost(launch, worker, functools.partial(tokenize, text))
        print(f"| {name} | {time:.0f} | {memory:.0f} |", flush=True)
    worker.stop()


PARTS = {"over": over_the_limits, "under": under_the_limits, "tokenize": tokenize_the_most}


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Launcher(Path(name))) as launch:
        model = Path(name)
        shutil.copy(checkpoints.real_model() / "tokenizer.json", model)
        (model / "chat_template.jinja").write_text(excess.TEMPLATE)
        for part in parts:
            PARTS[part](launch, model)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    main(sys.argv[1:] or list(PARTS))
