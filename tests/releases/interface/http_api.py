"""Routes, options, replies, streams, errors and headers."""

import json

from releases import tenants
from releases.answers import TOOL, some_ids
from releases.interface.facts import Facts, Topics, of_json
from releases.models.text import CALL, IDS, TURN_END
from releases.service import CHAT, COMPLETIONS, Json, Response, Server

MAX_REQUEST_BYTES = 20000


def dictate(*tokens: str) -> Json:
    """Sampling that has a model with no logits of its own say each token once, and then stop."""
    biases = {IDS[token]: 50 - place / 8 for place, token in enumerate([*tokens, TURN_END])}
    return {"temperature": 0, "presence_penalty": 2, "logit_bias": biases}


WITH_A_CALL = dictate("<think>", "a", "</think>", "b", "<tool_call>", CALL, "</tool_call>")
HELLO: Json = {"messages": [{"role": "user", "content": "Hello"}]} | dictate("a", "b")
_TEXT: Json = {"prompt": "Hello"} | dictate("a", "b")
_STREAM: Json = {"stream": True, "stream_options": {"include_usage": True}}

_REPLIES: dict[str, tuple[str, Json]] = {
    "a chat": (CHAT, HELLO | {"logprobs": True, "top_logprobs": 2}),
    "a chat with thinking and a call": (CHAT, HELLO | WITH_A_CALL | {"tools": [TOOL]}),
    "a chat with two choices": (CHAT, HELLO | {"n": 2}),
    "a chat that ignores its end": (CHAT, HELLO | {"ignore_eos": True, "max_tokens": 5}),
    "a completion": (COMPLETIONS, _TEXT | {"logprobs": 1, "max_tokens": 1}),
}
_REFUSALS: dict[str, tuple[str, Json | None]] = {
    "a bad value": (CHAT, HELLO | {"n": 0}),
    "a misspelt option": (CHAT, HELLO | {"temprature": 1}),
    "a prompt over the context": (COMPLETIONS, {"prompt": some_ids(2100)}),
    "an unknown model": (CHAT, HELLO | {"model": "absent"}),
    "an unknown route": ("/v1/absent", None),
    "a wrong method": (CHAT, None),
    "an unknown fingerprint": (CHAT, HELLO | {"fingerprint": "absent"}),
    "a body over the limit": (COMPLETIONS, {"prompt": "a" * MAX_REQUEST_BYTES}),
}
# Those that change an answer are among the requests of answers.py.
_OPTIONS: Json = {
    "model": "dictated",
    "conversation_id": "harbour",
    "bypass_cache": True,
    "cache_salt": "salt",
    "priority": 3,
    "prompt_cache_key": "shelf",
    "seed": None,
    "stop": "z",
    "metadata": {"shelf": "3"},
    "prediction": {"type": "content", "content": "ab"},
    "prompt_cache_options": {},
    "prompt_cache_retention": "24h",
    "return_token_ids": True,
    "safety_identifier": "ada",
    "service_tier": "auto",
    "store": False,
    "user": "ada",
    "echo": False,
    "best_of": 1,
    "suffix": "",
    "response_format": {"type": "text"},
    "parallel_tool_calls": True,
}
_HEADERS = ("X-Request-Id", "Retry-After", "Retry-After-Ms", "WWW-Authenticate", "Allow")


def of_response(response: Response) -> Facts:
    kind = response.headers.get_content_type()
    facts = {f"the status is {response.status}", f"the type is {kind}"}
    facts |= {f"{header} is sent" for header in _HEADERS if header in response.headers}
    if kind == "application/json":
        facts |= of_json(json.loads(response.text))
    elif kind == "text/event-stream":
        events = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
        facts.add(f"the last event is {events.pop()}")
        facts = facts.union(*(of_json(json.loads(event)) for event in events))
    return facts


def observe(server: Server) -> Topics:
    def post(path: str, body: Json | None, key: str = tenants.SHOP) -> Facts:
        return of_response(server.fetch(path, body, key))

    topics = {f"GET {path}": post(path, None) for path in ("/v1/models", "/v1/models/dictated")}
    for path in ("/healthz", "/readyz", "/metrics"):
        topics[f"GET {path} with no key"] = post(path, None, key="")
    for name, (path, body) in _REPLIES.items():
        topics[name] = post(path, body)
        topics[f"{name}, streamed"] = post(path, body | _STREAM)
    topics |= {name: post(*request) for name, request in _REFUSALS.items()}
    topics["no key"] = post(CHAT, HELLO, key="")
    topics["a wrong key"] = post(CHAT, HELLO, key="wrong")

    # This leaves a debt that takes minutes to repay.
    server.complete({"prompt": [1] * 4, "max_tokens": 100, "ignore_eos": True}, tenants.METERED)
    topics["a spent quota"] = post(COMPLETIONS, {"prompt": [1] * 4}, tenants.METERED)

    fingerprint = server.complete(HELLO, tenants.SHOP)["system_fingerprint"]
    topics["options"] = {
        f"{name} is accepted"
        for name, value in (_OPTIONS | {"fingerprint": fingerprint}).items()
        if server.fetch(CHAT, HELLO | {name: value}, tenants.SHOP).status == 200
    }
    return {f"HTTP: {name}": facts for name, facts in topics.items()}
