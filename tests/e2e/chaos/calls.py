"""The ways in which a client makes one call, well or badly, and what it then knows."""

import http.client
import json
import time
from dataclasses import dataclass, field

import grpc
from support.http_client import CHAT, COMPLETIONS, Answer, connect, request_bytes
from support.programs import DEADLINE
from support.protos import inference

_HTTP_ERRORS = {429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
_SAMPLING = ("seed", "temperature", "top_k", "top_p", "repetition_penalty", "frequency_penalty")


@dataclass
class Call:
    """`body` is a request in the HTTP API's form. `code` is OK only if its reply came whole."""

    tenant: str
    body: dict
    code: str = ""
    error: str = ""
    started: bool = False
    token_ids: list = field(default_factory=list)
    text: str = ""
    digest: str = ""
    cached_tokens: int = 0
    failovers: int = 0

    def fail(self, code, error):
        self.code, self.error = code, error

    def as_message(self):
        fields = dict(self.body)
        sampling = {name: fields.pop(name) for name in _SAMPLING if name in fields}
        for kind, text in fields.pop("structured_outputs", {}).items():
            fields["constraint"] = {"json_schema" if kind == "json" else kind: text}
        if "messages" in fields:
            fields["chat"] = {"messages": fields.pop("messages")}
        else:
            fields["tokens"] = {"ids": fields.pop("prompt")}
        return inference.GenerateRequest(**fields, sampling=sampling)

    def as_bytes(self, **more):
        path = CHAT if "messages" in self.body else COMPLETIONS
        return request_bytes(path, self.body | more, authorization=f"Bearer {self.tenant}-key")


def over_grpc(call, client, timeout=DEADLINE, cancel_after=None, pause=0, top_logprobs=0):
    """Cancels after `cancel_after` messages. Reads nothing for `pause` seconds after the first."""
    message = call.as_message()
    message.top_logprobs = top_logprobs
    metadata = [("authorization", f"Bearer {call.tenant}-key")]
    stream = client.inference.Generate(message, metadata=metadata, timeout=timeout)
    try:
        if cancel_after == 0:
            stream.cancel()
        for count, response in enumerate(stream, 1):
            _take_response(call, response)
            if count == cancel_after:
                stream.cancel()
            if count == 1 and pause:
                time.sleep(pause)
    except grpc.RpcError as error:
        return call.fail(error.code().name, error.details())
    assert call.digest, "a stream ended OK without its finish"
    call.code = "OK"
    return None


def _take_response(call, response):
    assert not call.digest, "a message came after the finish"
    assert call.started != response.HasField("start"), "start must come first, and once"
    call.started = True
    call.token_ids += response.delta.token_ids
    call.text += response.delta.text
    if response.HasField("finish"):
        finish = response.finish
        assert finish.completion_tokens == len(call.token_ids)
        assert finish.cached_tokens < finish.prompt_tokens
        call.digest, call.failovers = finish.digest, finish.failovers
        call.cached_tokens = finish.cached_tokens


def over_http(call, server, stream=False):
    """Several choices are taken as one reply, and are not for a stream."""
    try:
        with connect(server, call.as_bytes(stream=stream)) as connection:
            answer = Answer(connection)
    except (ConnectionError, http.client.IncompleteRead) as error:
        return call.fail("UNAVAILABLE", repr(error))
    if answer.status != 200:
        return call.fail(_HTTP_ERRORS.get(answer.status, answer.status), answer.error["message"])
    call.started = True
    *chunks, last = answer.events if stream else (answer.json, "[DONE]")
    for chunk in chunks:
        assert len(chunk["choices"]) == call.body.get("n", 1)
        for choice in chunk["choices"]:
            said = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
            call.text += said.get("content") or ""
    if last != "[DONE]":
        return call.fail(last["error"]["code"].upper(), json.dumps(last))
    for holder in chunks[-1]["choices"] if "n" in call.body else chunks[-1:]:
        assert holder["reprise"]["digest"], "a reply ended OK without its digest"
        call.digest += holder["reprise"]["digest"]
        call.token_ids += holder["reprise"]["token_ids"]
    call.code = "OK"
    return None


def hang_up(call, server, stream, after):
    """Sends a request over HTTP and leaves `after` seconds later, having read nothing."""
    try:
        with connect(server, call.as_bytes(stream=stream)):
            time.sleep(after)
    except ConnectionError as error:
        return call.fail("UNAVAILABLE", repr(error))
    return call.fail("CANCELLED", "the client hung up")
