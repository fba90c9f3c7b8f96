"""For each stated limit, a request that is far over it. Most are as large as a request may be.

They suit a scheduler with the default limits, whose model has TEMPLATE and a context of CONTEXT.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

import grpc
from support.checkpoints import CHAT_TEMPLATE
from support.http_client import CHAT, COMPLETIONS, fetch
from support.programs import DEADLINE
from support.protos import inference

CONTEXT = 4096
# A request decides how long this template works, and how much it writes.
TEMPLATE = (
    "{% for i in range(rounds | default(0)) %}{% for j in range(rounds) %}"
    "{{ echo }}{% endfor %}{% endfor %}{{ tools or '' }}" + CHAT_TEMPLATE
)
MAX_REQUEST_BYTES = 32 << 20
_ROOM = MAX_REQUEST_BYTES - 1000
_HELLO = [{"role": "user", "content": "Hi"}]


@dataclass
class Excess:
    """`words` are in the error, whose `code` is a gRPC status or an HTTP one."""

    make: Callable[[], bytes]
    words: str
    code: str | int = "INVALID_ARGUMENT"
    path: str = "/reprise.v1.Inference/Generate"
    compression: grpc.Compression | None = None

    def send(self, server):
        """The code and the message that the server answers with."""
        if isinstance(self.code, int):
            answer = fetch(server, self.path, self.make())
            return answer.status, answer.error["message"]
        call = server.client().channel.unary_stream(self.path)
        stream = call(self.make(), timeout=DEADLINE, compression=self.compression)
        try:
            next(stream)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", ""


def _fill(unit):
    return unit * (_ROOM // len(unit.encode() if isinstance(unit, str) else unit))


def _message(**fields):
    return inference.GenerateRequest(**fields).SerializeToString()


def _within(field_number, content):
    """A field that holds `content`, whose size is written in four bytes however small it is."""
    size = [len(content) >> shift & 127 | (128 if shift < 21 else 0) for shift in (0, 7, 14, 21)]
    return bytes([field_number << 3 | 2, *size]) + content


def _chat(**fields):
    return _message(chat={"messages": _HELLO} | fields)


def _body(spliced="", **members):
    """JSON in which `spliced` stands as it is, in place of the string "*"."""
    return json.dumps(members, ensure_ascii=False).replace('"*"', spliced).encode()


def _list_of(item, count=None):
    return "[" + (item + ",") * (count or _ROOM // (len(item) + 1)) + item + "]"


def _over_http(make, words, path=COMPLETIONS, code=400):
    return Excess(make, words, code, path)


_NO_ROOM = f"no room in a context of {CONTEXT}"
_GAVE_UP = f"at least {CONTEXT} tokens, which leaves {_NO_ROOM}"
_TEXTS = {"words": "the keeper ", "spaces": " ", "one word": "e", "special tokens": "<|im_end|>"}
_NAMES = ("model", "fingerprint", "conversation_id", "cache_salt")
_WORK = {"steps": {"rounds": 99_999}, "bytes": {"rounds": 999, "echo": "x" * 9999}}
_CHAT, _TOKENS, _SAMPLING, _STOP, _STOP_IDS, _UNKNOWN = 4, 6, 7, 9, 10, b"\xfa\x01\x00"

OVER_GRPC = {
    "size": Excess(
        lambda: _message(text="a" * 2 * MAX_REQUEST_BYTES),
        str(MAX_REQUEST_BYTES),
        "RESOURCE_EXHAUSTED",
    ),
    "size, compressed": Excess(
        lambda: _message(text="a" * 2 * MAX_REQUEST_BYTES),
        "gzip",
        "UNIMPLEMENTED",
        compression=grpc.Compression.Gzip,
    ),
    **{
        f"context, by {name}": Excess(lambda unit=unit: _message(text=_fill(unit)), _GAVE_UP)
        for name, unit in _TEXTS.items()
    },
    "context, by a chat": Excess(
        lambda: _chat(messages=[{"role": "user", "content": _fill(" ")}]), _GAVE_UP
    ),
    "context, by ids": Excess(lambda: _within(_TOKENS, _within(1, _fill(b"\x05"))), _NO_ROOM),
    "messages": Excess(lambda: _chat(messages=_HELLO * 8193), "messages has 8193"),
    "fields, as messages": Excess(lambda: _within(_CHAT, _fill(b"\x0a\x00")), "messages"),
    "fields, as tools": Excess(lambda: _within(_CHAT, _fill(b"\x12\x00")), "tools"),
    "fields, as tool calls": Excess(
        lambda: _within(_CHAT, _within(1, _fill(b"\x2a\x00"))), "tool_calls"
    ),
    "fields, as stop strings": Excess(lambda: _fill(bytes([_STOP << 3 | 2, 0])), "stop"),
    "fields, as biases": Excess(lambda: _within(_SAMPLING, _fill(b"\x4a\x00")), "logit_bias"),
    "fields that are unknown": Excess(lambda: _fill(_UNKNOWN), "field 31"),
    "fields of another call": Excess(
        lambda: _fill(_UNKNOWN), "field 31", path="/reprise.v1.Inference/ListModels"
    ),
    "stop strings": Excess(lambda: _message(text="a", stop=["b" * 4096] * 8000), "stop has 8000"),
    "a stop string": Excess(lambda: _message(text="a", stop=[_fill("b")]), "stop[0] has"),
    "stop ids": Excess(
        lambda: _message(text="a") + _within(_STOP_IDS, _fill(b"\x05")), "stop_token_ids has"
    ),
    "biases": Excess(
        lambda: _message(text="a", sampling={"logit_bias": dict.fromkeys(range(100_000), 1)}),
        "logit_bias has 100000",
    ),
    **{
        name: Excess(lambda name=name: _message(text="a", **{name: "n" * 2**20}), f"{name} has")
        for name in _NAMES
    },
    "JSON depth": Excess(lambda: _chat(template_arguments=_fill("[")), "64 deep"),
    "JSON values": Excess(lambda: _chat(tools=[_list_of("{}")]), "262144 values"),
    **{
        f"template {name}": Excess(
            lambda work=work: _chat(template_arguments=json.dumps(work)), name
        )
        for name, work in _WORK.items()
    },
}

OVER_HTTP = {
    "size": _over_http(lambda: b" " * 2 * MAX_REQUEST_BYTES, str(MAX_REQUEST_BYTES), code=413),
    "size, by choices": _over_http(lambda: _body(prompt=_fill("a"), n=128), "n is 128", code=413),
    **{
        f"context, by {name}": _over_http(lambda unit=unit: _body(prompt=_fill(unit)), _GAVE_UP)
        for name, unit in _TEXTS.items()
    },
    "context, by a chat": _over_http(
        lambda: _body(messages=[{"role": "user", "content": _fill(" ")}]), _GAVE_UP, CHAT
    ),
    "context, by ids": _over_http(lambda: _body(_list_of("5", 2_000_000), prompt="*"), _NO_ROOM),
    "messages": _over_http(
        lambda: _body(_list_of('{"role":"user"}', 500_000), messages="*"), "messages has", CHAT
    ),
    "tool calls": _over_http(
        lambda: _body(
            _list_of('{"function":{"name":"f"}}', 262_000),
            messages=[{"role": "assistant", "tool_calls": "*"}],
            chat_template_kwargs={"a": [0] * 1000},
        ),
        "262144 values",
        CHAT,
    ),
    "stop strings": _over_http(
        lambda: _body(_list_of('"b"', 2_000_000), prompt="a", stop="*"), "stop has"
    ),
    "a stop string": _over_http(lambda: _body(prompt="a", stop=_fill("b")), "stop[0] has"),
    "stop ids": _over_http(
        lambda: _body(_list_of("5", 2_000_000), prompt="a", stop_token_ids="*"),
        "stop_token_ids has",
    ),
    "biases": _over_http(
        lambda: _body(prompt="a", logit_bias=dict.fromkeys(range(500_000), 1)), "logit_bias has"
    ),
    **{
        name: _over_http(lambda name=name: _body(prompt="a", **{name: "n" * 2**20}), f"{name} has")
        for name in _NAMES
    },
    "JSON depth": _over_http(lambda: _fill(b"["), "64 deep"),
    "JSON values": _over_http(lambda: _list_of("{}").encode(), "2097152 values"),
    "JSON members": _over_http(
        lambda: _body(_list_of('{"role":"user"}', 1_000_000), messages="*"), "524288 members", CHAT
    ),
    "JSON values in a chat": _over_http(
        lambda: _body(_list_of("{}", 2_000_000), messages=_HELLO, chat_template_kwargs={"a": "*"}),
        "262144 values",
        CHAT,
    ),
    **{
        f"template {name}": _over_http(
            lambda work=work: _body(messages=_HELLO, chat_template_kwargs=work), name, CHAT
        )
        for name, work in _WORK.items()
    },
}

EXCESSES = {f"gRPC: {name}": excess for name, excess in OVER_GRPC.items()} | {
    f"HTTP: {name}": excess for name, excess in OVER_HTTP.items()
}
