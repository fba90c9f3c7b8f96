"""Clients that hold seeded conversations, and often behave badly."""

import collections
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from e2e.chaos.calls import Call, hang_up, over_grpc, over_http
from e2e.chaos.cluster import ADAPTERS, POOL_TOKENS, TENANTS
from support.checkpoints import TOKENIZER_SIZE

CLIENTS = 24
HOSTILE_CLIENTS = ["hog", "spendthrift", "spendthrift"]
MOST_REPLY_TOKENS = 100

# How a client behaves: how often, and the error that it may thereby bring on itself.
_MANNERS = {
    "patient": (40, None),
    "http": (20, None),
    "slow": (4, None),
    "cancel": (12, "CANCELLED"),
    "hang up": (8, "CANCELLED"),
    "deadline": (12, "DEADLINE_EXCEEDED"),
    "stall": (4, "RESOURCE_EXHAUSTED"),
}
EVIDENCE = [
    "replies from the cache",
    "replies that moved to another worker",
    "constrained replies",
    "constrained replies that moved to another worker",
    "adapted replies from the cache",
    "adapted replies that moved to another worker",
    "replies read slowly",
    "cancelled before the start",
    "cancelled in mid-reply",
    "deadlines before the start",
    "deadlines in mid-reply",
    "HTTP connections dropped",
    "readers cut off",
    "refused by a quota",
    "replies lost with their scheduler",
    "hostile replies that fill a pool",
    "hostile replies of many choices",
    "hostile requests refused for their tokens",
]
_WORDS = "the lighthouse keeper counted ships that passed each night, é 😀".split()  # noqa: SIM905
_PAIR = {"prefixItems": [{"maxLength": 5}, {"enum": ["é", 1.5]}], "minItems": 2, "items": False}
_CONSTRAINTS = [
    {"json": json.dumps({"type": "array", "items": {"type": "array", **_PAIR}, "minItems": 9})},
    {"regex": "([a-d]{1,4} [0-9é]+,){12}"},
    {"grammar": 'root ::= item{30,}\nitem ::= "(" item ")" | [k-t]'},
]


class Traffic:
    """Runs while it is entered. The seed fixes what each conversation asks, but not when."""

    def __init__(self, cluster, seed):
        self._cluster, self._seed = cluster, seed
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self.calls = []
        self.hostile_calls = []
        self.unexplained = []  # Errors that neither the client nor a fault accounts for.
        self.evidence = collections.Counter()

    def __enter__(self):
        self._stopping.clear()
        self._pool = ThreadPoolExecutor(CLIENTS + len(HOSTILE_CLIENTS))
        self._clients = [self._pool.submit(self._converse) for _ in range(CLIENTS)]
        self._clients += [self._pool.submit(self._take_all, tenant) for tenant in HOSTILE_CLIENTS]

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        self.count()

    def count(self):
        """The calls that have ended. Raises what a client has raised."""
        for client in self._clients:
            if client.done():
                client.result()
        return len(self.calls)

    def _converse(self):
        while not self._stopping.is_set():
            self._hold_conversation(next(self._numbers))

    def _take_all(self, tenant):
        """Asks for every page or for every slot, again and again."""
        while not self._stopping.is_set():
            chance = random.Random(f"{self._seed}/{next(self._numbers)}")
            fills_a_pool = {"prompt": _ids(chance, 400), "max_tokens": POOL_TOKENS}
            has_many_choices = {"prompt": _ids(chance, 40), "max_tokens": 8, "n": 20}
            body = chance.choice([fills_a_pool, has_many_choices])
            call = Call(tenant, body | {"seed": chance.getrandbits(53)})
            over_http(call, self._cluster.fronts[0].server)
            with self._lock:
                if call.code == "OK":
                    self.hostile_calls.append(call)
                    kind = "of many choices" if "n" in body else "that fill a pool"
                    self.evidence[f"hostile replies {kind}"] += 1
                elif tenant == "spendthrift" and "tokens a minute" in call.error:
                    self.evidence["hostile requests refused for their tokens"] += 1
                else:
                    self.unexplained.append(("hostile", call))
            time.sleep(0.02 if call.code == "OK" else 0.2)

    def _hold_conversation(self, number):
        chance = random.Random(f"{self._seed}/{number}")
        tenant = chance.choice(list(TENANTS))
        # Tenants have openings in common, and must share nothing for all that.
        opening = random.Random(chance.randrange(3))
        is_chat = chance.random() < 0.5
        history = [_message("system", opening, 12)] if is_chat else _ids(opening, 40)
        common = {"conversation_id": chance.choice(["", f"c{number}", f"c{number % 7}"])}
        common["cache_salt"] = chance.choice(["", "", "", "salt"])
        if chance.random() < 0.5:
            common["model"] = chance.choice(ADAPTERS)
        for turn in range(chance.randint(1, 6)):
            history = history + ([_message("user", chance, 8)] if is_chat else _ids(chance, 30))
            if self._stopping.is_set() or _most_tokens(history) >= POOL_TOKENS:
                return
            prompt = {"messages" if is_chat else "prompt": history}
            call = Call(tenant, prompt | common | _settings(chance))
            self._make(call, random.Random(f"{self._seed}/{number}/{turn}"))
            history = history + (
                [{"role": "assistant", "content": call.text}] if is_chat else call.token_ids
            )

    def _make(self, call, chance):
        front = self._cluster.fronts[chance.random() < 0.4]
        if front.doomed:
            front = self._cluster.fronts[0]
        (manner,) = chance.choices(list(_MANNERS), [weight for weight, _ in _MANNERS.values()])
        moment = 10 ** chance.uniform(-3, 0)  # Spans a fast machine's replies and a slow one's.
        match manner:
            case "patient":
                over_grpc(call, front.client)
            case "http":
                over_http(call, front.server, stream=chance.random() < 0.5)
            case "slow":
                over_grpc(call, front.narrow_client, pause=moment / 2)
            case "cancel":
                over_grpc(call, front.client, cancel_after=chance.randrange(6))
            case "hang up":
                hang_up(call, front.server, stream=chance.random() < 0.5, after=moment / 4)
            case "deadline":
                over_grpc(call, front.client, timeout=moment)
            case "stall":
                call.body |= {"max_tokens": MOST_REPLY_TOKENS, "ignore_eos": True}
                call.body.pop("structured_outputs", None)
                over_grpc(call, front.narrow_client, pause=chance.uniform(0, 1), top_logprobs=20)
        with self._lock:
            self.calls.append(call)
            if call.code == "OK":
                self.evidence["replies from the cache"] += call.cached_tokens > 0
                self.evidence["replies that moved to another worker"] += call.failovers > 0
                if "structured_outputs" in call.body:
                    self.evidence["constrained replies"] += 1
                    moved = call.failovers > 0
                    self.evidence["constrained replies that moved to another worker"] += moved
                if "model" in call.body:
                    self.evidence["adapted replies from the cache"] += call.cached_tokens > 0
                    moved = call.failovers > 0
                    self.evidence["adapted replies that moved to another worker"] += moved
                self.evidence["replies read slowly"] += manner == "slow"
            elif cause := _cause_of_failure(call, manner, front):
                self.evidence[cause] += 1
            else:
                self.unexplained.append((manner, front.server.address, call))


def _cause_of_failure(call, manner, front):
    if call.code == "RESOURCE_EXHAUSTED" and "is at its limit" in call.error:
        return "refused by a quota" if call.tenant.startswith("one-") else None
    when = "in mid-reply" if call.started else "before the start"
    if call.code == _MANNERS[manner][1]:
        causes = {"cancel": f"cancelled {when}", "deadline": f"deadlines {when}"}
        return (causes | {"hang up": "HTTP connections dropped", "stall": "readers cut off"})[
            manner
        ]
    if manner == "deadline" and call.code == "CANCELLED":  # The scheduler's timer came first.
        return f"deadlines {when}"
    # gRPC itself picks the code of a call that meets a server's end.
    if front.doomed and call.code in ("UNAVAILABLE", "CANCELLED", "UNKNOWN"):
        return "replies lost with their scheduler" if call.started else "found no scheduler"
    return None


def _ids(chance, most):
    return chance.choices(range(TOKENIZER_SIZE), k=chance.randint(most // 3, most))


def _message(role, chance, most_words):
    words = chance.choices(_WORDS, k=chance.randint(most_words // 3, most_words))
    return {"role": role, "content": " ".join(words)}


def _most_tokens(history):
    """No token is shorter than a byte, and the template adds a dozen to a message at most."""
    return sum(
        12 + len(item["content"].encode()) if isinstance(item, dict) else 1 for item in history
    )


def _settings(chance):
    sampling = chance.choice(
        [
            {"temperature": 0},
            {"temperature": 1},
            {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
            {"temperature": 1, "repetition_penalty": 1.5, "frequency_penalty": 0.5},
        ]
    )
    if chance.random() < 0.5:
        sampling["structured_outputs"] = chance.choice(_CONSTRAINTS)
    return sampling | {
        "seed": chance.getrandbits(53),
        "max_tokens": chance.choice([1, 4, 8, 12, 16, 24, 60]),
        "priority": chance.randrange(3),
        "stop": chance.choice([[], [], [], ["e"]]),
        "bypass_cache": chance.random() < 0.05,
    }
