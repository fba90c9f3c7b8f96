"""Clients of the HTTP API: the official ones, and a bare socket for what they never send."""

import http.client
import json
import re
import socket

from support.programs import DEADLINE

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"


def openai_client(server, key="unused"):
    import openai

    transport = openai.DefaultHttpxClient(trust_env=False)  # No proxy for loopback.
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        timeout=DEADLINE,
        http_client=transport,
    )


def anthropic_client(server, key="unused"):
    import anthropic

    return anthropic.Anthropic(
        base_url=server.url,
        api_key=key,
        max_retries=0,
        timeout=DEADLINE,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )


def request_bytes(path, body=None, method=None, **headers):
    """A POST of `body`, which is bytes or anything for json.dumps; without one, a GET."""
    if body is not None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content_length": len(body)} | headers
    headers = {"host": "test"} | headers
    lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/1.1"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def connect(server, sending=b""):
    connection = socket.create_connection(("127.0.0.1", server.http_port), DEADLINE)
    connection.sendall(sending)
    return connection


class Answer:
    """The next whole response on a connection."""

    def __init__(self, connection, method=None):
        with http.client.HTTPResponse(connection, method=method) as response:
            response.begin()
            self.status, self.headers = response.status, response.headers
            self.text = response.read().decode()

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def error(self):
        return self.json["error"]

    @property
    def events(self):
        """The data of each server-sent event: parsed JSON, or "[DONE]"."""
        *events, rest = self.text.split("\n\n")
        assert rest == ""
        assert all(event.startswith("data: ") for event in events)
        return [e[6:] if e == "data: [DONE]" else json.loads(e[6:]) for e in events]

    @property
    def named_events(self):
        """The parsed data of server-sent events that are each named for their `type`."""
        *events, rest = self.text.split("\n\n")
        assert rest == ""
        parsed = [json.loads(event.split("\ndata: ")[1]) for event in events]
        assert [event.split("\n")[0] for event in events] == [f"event: {p['type']}" for p in parsed]
        return parsed


def metric(server, series, key=None):
    """The sum of the series on /metrics whose names and labels begin with `series`."""
    text = fetch(server, "/metrics", **({"authorization": f"Bearer {key}"} if key else {})).text
    found = re.findall(rf"^{re.escape(series)}\S* (\S+)$", text, re.M)
    return sum(map(float, found))


def fetch(server, path, body=None, method=None, **headers):
    with connect(server, request_bytes(path, body, method, **headers)) as connection:
        return Answer(connection, method)
