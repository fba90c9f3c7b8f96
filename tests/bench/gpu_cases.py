"""What gpu_bench.py measures, each as a gRPC client sees it through the scheduler."""

import json
import multiprocessing
import random
import re
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from support.client import Client, chat

Fields = dict[str, Any]  # Of a GenerateRequest.
GREEDY: Fields = {"temperature": 0}
CHUNK = 64
# One Python process cannot read 128 streams as fast as they come.
CLIENT_PROCESSES = 8


def write_model(shape: Path, text_model: Path, folder: Path) -> list[str]:
    """Writes a shape's config beside a real tokenizer, padded so that every logit is sampled.

    Returns words that are one token each, with their leading space.
    """
    folder.mkdir()
    shutil.copy(shape / "config.json", folder)
    shutil.copy(text_model / "tokenizer_config.json", folder)
    tokenizer = json.loads((text_model / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    words = [f" {token[1:]}" for token in vocabulary if re.fullmatch("Ġ[a-z]{3,}", token)]
    size = json.loads((shape / "config.json").read_text())["vocab_size"]
    vocabulary |= {f"Ġx{token}": token for token in range(len(vocabulary), size)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    return words[:4000]


def token_times(client: Client, fields: Fields) -> list[float]:
    """When each token of a reply arrived."""
    responses = client.stream(**fields)
    return [time.monotonic() for response in responses for _ in response.delta.token_ids]


def run_streams(address: str, requests: list[Fields], start: float) -> list[list[float]]:
    client = Client(address)
    client.workers()  # Connects.
    time.sleep(max(0, start - time.monotonic()))
    with ThreadPoolExecutor(max(1, len(requests))) as threads:
        return list(threads.map(lambda fields: token_times(client, fields), requests))


class Cases:
    """Times are in milliseconds."""

    def __init__(self, address: str, words: list[str]) -> None:
        self._address = address
        self._client = Client(address)
        self._words = words
        self._random = random.Random(1)
        self._pool = ProcessPoolExecutor(CLIENT_PROCESSES, multiprocessing.get_context("spawn"))
        list(
            self._pool.map(run_streams, *zip(*[(address, [], 0.0)] * CLIENT_PROCESSES, strict=True))
        )

    def close(self) -> None:
        self._pool.shutdown()

    def decode_step(self, batch: int, context: int, sampling: Fields = GREEDY) -> float:
        """The median stream's mean gap over the 64 steps centred on `context`."""
        requests = self._cached_prompts(batch, context - CHUNK + 1, 2 * CHUNK, sampling)
        streams: list[list[float]] = [
            times for part in self._start(requests) for times in part.result()
        ]
        first, last = CHUNK // 2 - 1, CHUNK // 2 - 1 + CHUNK
        if max(t[0] for t in streams) > min(t[first] for t in streams):
            raise RuntimeError(f"the {batch} streams did not all run during the measured steps")
        return 1e3 * statistics.median((t[last] - t[first]) / CHUNK for t in streams)

    def cold_first_token(self, tokens: int, repeats: int) -> float:
        """The median of requests sent one straight after another."""
        prompts = [self._extend([], tokens) for _ in range(repeats)]
        return statistics.median(self._first_token(chat(*p), tokens, cached=0) for p in prompts)

    def warm_first_token(self, cached: int, new: int) -> float:
        """For a turn of `new` tokens after a history of 32 messages."""
        messages = [self._text(cached // 32 - 8) for _ in range(31)]
        history = self._extend(messages, cached, opens=False)
        self._first_token(chat(*history) | {"add_generation_prompt": False}, cached, cached=0)
        turns = [self._extend(history, cached + new) for _ in range(9)]
        return statistics.median(self._first_token(chat(*t), cached + new, cached) for t in turns)

    def interference(self, streams: int, tokens: int) -> tuple[float, float]:
        """A long prompt arrives while others decode: their longest gap, and its first token."""
        prompt = chat(*self._extend([], tokens))
        parts = self._start(self._cached_prompts(streams, 1025, 256, GREEDY))
        time.sleep(1)
        sent = time.monotonic()
        first_token = self._first_token(prompt, tokens, cached=0)
        answered = time.monotonic()
        gaps = []
        for times in (times for part in parts for times in part.result()):
            if not times[0] < sent < answered < times[-1]:
                raise RuntimeError("a stream did not last through the long prompt")
            pairs = zip(times, times[1:], strict=False)
            gaps += [
                after - before for before, after in pairs if after > sent and before < answered
            ]
        return 1e3 * max(gaps), first_token

    def _text(self, tokens: int) -> str:
        return "".join(self._random.choices(self._words, k=tokens))

    def _extend(self, messages: list[str], tokens: int, opens: bool = True) -> list[str]:
        """Adds the message that brings the chat to exactly `tokens`."""
        first_word = self._text(1)
        probe = chat(*messages, first_word) | {"add_generation_prompt": opens}
        missing = tokens - len(self._client.tokenize(chat=probe).tokens)
        return [*messages, first_word + self._text(missing)]

    def _first_token(self, conversation: Fields, tokens: int, cached: int) -> float:
        sent = time.monotonic()
        responses = self._client.stream(chat=conversation, sampling=GREEDY, max_tokens=1)
        events = [(time.monotonic(), response) for response in responses]
        start = events[0][1].start
        if (start.prompt_tokens, start.cached_tokens) != (tokens, cached):
            raise RuntimeError(f"expected {cached} of {tokens} tokens to be cached, not {start}")
        return 1e3 * (next(at for at, response in events if response.delta.token_ids) - sent)

    def _cached_prompts(
        self, count: int, tokens: int, reply: int, sampling: Fields
    ) -> list[Fields]:
        """Distinct prompts, run once beforehand so that their replies all start together."""
        prompts = [{"ids": self._random.choices(range(1000), k=tokens)} for _ in range(count)]
        requests: list[Fields] = [{"tokens": prompt, "ignore_eos": True} for prompt in prompts]
        run_streams(self._address, [request | {"max_tokens": 1} for request in requests], 0)
        return [request | {"max_tokens": reply, "sampling": sampling} for request in requests]

    def _start(self, requests: list[Fields]) -> list[Any]:
        start = time.monotonic() + 0.5
        shares = [requests[i::CLIENT_PROCESSES] for i in range(CLIENT_PROCESSES)]
        return [self._pool.submit(run_streams, self._address, share, start) for share in shares]
