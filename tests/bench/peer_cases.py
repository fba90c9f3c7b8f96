"""The workloads of peer_bench.py, for any server with OpenAI's /v1/completions.

Prompts are token ids, so tokenizers play no part. The server must list its model as "m".
"""

import asyncio
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp


class Workloads:
    """Two of these that are asked for the same cases send the same prompts."""

    def __init__(self, session: aiohttp.ClientSession, port: int) -> None:
        self._session = session
        self._url = f"http://127.0.0.1:{port}/v1/completions"
        self._random = random.Random(1)

    def ids(self, count: int) -> list[int]:
        return self._random.choices(range(1000, 40000), k=count)

    async def ask(self, prompt: list[int], tokens: int, **options: Any) -> dict[str, Any]:
        body = {"model": "m", "prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
        body |= {"temperature": 1, "return_token_ids": True} | options
        async with self._session.post(self._url, json=body) as response:
            response.raise_for_status()
            reply: dict[str, Any] = await response.json()
        if reply["usage"]["completion_tokens"] != tokens:
            raise RuntimeError(f"asked for {tokens} tokens, and got {reply['usage']}")
        return reply

    async def together(self, prompts: list[list[int]], tokens: int) -> float:
        start = time.perf_counter()
        await asyncio.gather(*(self.ask(prompt, tokens) for prompt in prompts))
        return 1e3 * (time.perf_counter() - start)

    async def decode_step(self, batch: int, own: int, shared: int = 0) -> float:
        """From the difference between long and short replies to cached prompts."""
        system = self.ids(shared)
        if system:
            await self.ask(system, 1)
        prompts = [system + self.ids(own) for _ in range(batch)]
        await self.together(prompts, 2)
        short, long = [await self.together(prompts, tokens) for tokens in (32, 224)]
        return (long - short) / 192

    async def first_token(self, tokens: int, repeats: int) -> float:
        times = [await self.together([self.ids(tokens)], 1) for _ in range(1 + repeats)]
        return statistics.median(times[1:])

    async def chats(self) -> float:
        system = self.ids(2000)

        async def chat(turns: list[tuple[list[int], int]]) -> None:
            history = system
            for said, tokens in turns:
                reply = await self.ask(history + said, tokens)
                made = reply["choices"][0].get("token_ids") or reply["reprise"]["token_ids"]
                history = history + said + made

        def turn() -> tuple[list[int], int]:
            return self.ids(self._random.randint(20, 200)), self._random.randint(40, 160)

        work = [chat([turn() for _ in range(5)]) for _ in range(96)]
        start = time.perf_counter()
        await asyncio.gather(*work)
        return 1e3 * (time.perf_counter() - start)

    async def count_equal_replies(self, count: int) -> int:
        """How many have the same log-probabilities cold and alone as cached and in a crowd."""

        async def odds(prompt: list[int]) -> Any:
            reply = await self.ask(prompt, 16, temperature=0, logprobs=1)
            return reply["choices"][0]["logprobs"]["token_logprobs"]

        prompts = [self.ids(300 + 97 * i) for i in range(count)]
        alone = [await odds(prompt) for prompt in prompts]
        crowd = await asyncio.gather(*map(odds, prompts + [self.ids(500) for _ in prompts]))
        return sum(a == b for a, b in zip(alone, crowd, strict=False))


# Each gives milliseconds.
CASES: dict[str, Callable[[Workloads], Awaitable[float]]] = {
    "Decode step, 1 x 1k": lambda w: w.decode_step(1, 897),
    "Decode step, 64 x 1k": lambda w: w.decode_step(64, 897),
    "Decode step, 256 x 512": lambda w: w.decode_step(256, 385),
    "Decode step, 128 that share 8,192": lambda w: w.decode_step(128, 129, shared=8192),
    "Decode step, 128 that share 8,000": lambda w: w.decode_step(128, 129, shared=8000),
    "First token, 8k": lambda w: w.first_token(8192, 3),
    "First token, 32k": lambda w: w.first_token(32000, 1),
    "96 chats of 5 turns": Workloads.chats,
}
