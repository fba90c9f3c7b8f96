"""What a light tenant suffers beside a neighbour at its worst.

The light tenant holds a few conversations, a turn at a time. Each case gives it a fresh service and
another neighbour, and compares its first tokens and its reuse with those beside a neighbour that
does just as it does. Run it with PYTHONPATH=tests.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from support import checkpoints
from support.client import Client, chat
from support.http_client import COMPLETIONS, connect, request_bytes
from support.servers import Launcher
from support.tenants import write_tenants

POOL_TOKENS = 8192
CONVERSATIONS, TURNS, MESSAGE_TOKENS, REPLY_TOKENS = 3, 6, 60, 16


@dataclass
class Turn:
    first_token_ms: float
    prompt_tokens: int
    cached_tokens: int


def random_ids(chance: random.Random, count: int) -> list[int]:
    return chance.choices(range(100, 20000), k=count)


def converse(server: Any, tenant: str) -> Iterator[Turn]:
    client, chance = server.client(f"{tenant}-key"), random.Random(tenant)
    while True:
        histories: list[list[int]] = [[] for _ in range(CONVERSATIONS)]
        for history in histories * TURNS:
            history += random_ids(chance, MESSAGE_TOKENS)
            time.sleep(chance.uniform(0, 0.05))
            began, first_token_at = time.perf_counter(), 0.0
            for message in client.stream(
                tokens={"ids": history}, max_tokens=REPLY_TOKENS, ignore_eos=True
            ):
                history += message.delta.token_ids
                if message.delta.token_ids and not first_token_at:
                    first_token_at = time.perf_counter()
            usage = message.finish
            yield Turn(1e3 * (first_token_at - began), usage.prompt_tokens, usage.cached_tokens)


def does_the_same(server: Any, _: random.Random) -> None:
    for _turn in converse(server, "neighbour"):
        pass


def holds_every_page(server: Any, chance: random.Random) -> None:
    prompt = {"ids": random_ids(chance, POOL_TOKENS // 10)}
    server.client("neighbour-key").generate(tokens=prompt, max_tokens=1000, ignore_eos=True)


def asks_for_choices(count: int, tokens: int) -> Callable[[Any, random.Random], None]:
    def ask(server: Any, chance: random.Random) -> None:
        body = {"prompt": random_ids(chance, 8), "n": count, "max_tokens": tokens}
        key = "Bearer neighbour-key"
        message = request_bytes(COMPLETIONS, body | {"ignore_eos": True}, authorization=key)
        with connect(server, message) as connection:
            connection.recv(1)
        time.sleep(0.01)

    return ask


def claims_earlier_replies(server: Any, chance: random.Random) -> None:
    words = [" ".join(map(str, random_ids(chance, 3))) for _ in range(15)]
    server.client("neighbour-key").generate(chat=chat(*words), max_tokens=1)


def sends_unique_prompts(server: Any, chance: random.Random) -> None:
    server.client("neighbour-key").generate(tokens={"ids": random_ids(chance, 512)}, max_tokens=1)


@dataclass
class Neighbour:
    name: str
    act: Callable[[Any, random.Random], None]
    clients: int
    limits: dict[str, int]


NEIGHBOURS = [
    Neighbour("Does the same", does_the_same, 1, {}),
    Neighbour("Holds every page with 8 long requests", holds_every_page, 8, {"max_concurrent": 8}),
    Neighbour("Asks for 128 choices", asks_for_choices(128, 200), 1, {}),
    Neighbour(
        "Asks for 64 choices, far over its quota",
        asks_for_choices(64, 900),
        1,
        {"tokens_per_minute": 1000},
    ),
    Neighbour("Sends chats that claim 7 earlier replies", claims_earlier_replies, 8, {}),
    Neighbour("Sends unique prompts", sends_unique_prompts, 8, {}),
]


_client = functools.cache(Client)


@dataclass
class Service:
    """A running server, as a client in any process reaches it."""

    address: str
    http_port: int

    def client(self, key: str) -> Any:
        return _client(self.address, key)


def keep_acting(name: str, service: Service, seed: int) -> None:
    act = next(neighbour.act for neighbour in NEIGHBOURS if neighbour.name == name)
    chance = random.Random(seed)
    with contextlib.suppress(grpc.RpcError, OSError):  # It ends with the service.
        while True:
            act(service, chance)


def measure(neighbour: Neighbour, options: argparse.Namespace, flags: list[str]) -> list[Turn]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        launch = Launcher(Path(folder))
        tenants = write_tenants(Path(folder) / "tenants", light={}, neighbour=neighbour.limits)
        pool = [f"--kv-cache-tokens={POOL_TOKENS}", "--slots=32", "--log-level=warning"]
        server = launch.serve(options.model, tenants, *pool, *flags)
        stack.callback(server.kill)
        service = Service(server.address, server.http_port)
        # As threads, they would hold up the light tenant's client by Python's own lock.
        for seed in range(neighbour.clients):
            process = multiprocessing.get_context("spawn").Process(
                target=keep_acting, args=[neighbour.name, service, seed]
            )
            process.start()
            stack.callback(process.kill)
        time.sleep(options.head_start)
        return list(itertools.islice(converse(service, "light"), options.turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the service.")
    parser.add_argument("--model", help="SmolLM2-135M-Instruct by default")
    parser.add_argument("--turns", type=int, default=108, help="of the light tenant, in each case")
    parser.add_argument("--head-start", type=float, default=5, help="the neighbour's, in seconds")
    options, flags = parser.parse_known_args()
    options.model = options.model or checkpoints.real_model()

    print("| The neighbour | First token, p50 ms | p95 ms | p95 ratio | Reuse | Reuse kept |")
    print("|---|--:|--:|--:|--:|--:|")
    baseline = None
    for neighbour in NEIGHBOURS:
        turns = measure(neighbour, options, flags)
        cuts = statistics.quantiles([turn.first_token_ms for turn in turns], n=20)
        reuse = sum(t.cached_tokens for t in turns) / sum(t.prompt_tokens for t in turns)
        baseline = baseline or (cuts[18], reuse)
        print(
            f"| {neighbour.name} | {cuts[9]:.1f} | {cuts[18]:.1f} | {cuts[18] / baseline[0]:.2f} "
            f"| {reuse:.1%} | {reuse / baseline[1]:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
