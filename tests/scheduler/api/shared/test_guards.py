"""What protects the service holds on the route of every dialect."""

import socket
import threading

import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent
from support.http_client import CHAT, MESSAGES, RESPONSES, Answer, connect, fetch, request_bytes
from support.programs import wait_until
from support.scripted_service import HI
from support.tenants import write_tenants

REPLYING = {
    CHAT: {"messages": HI, "max_tokens": 3},
    RESPONSES: {"input": HI, "max_output_tokens": 3},
    MESSAGES: {"messages": HI, "max_tokens": 3},
}
ROUTES = REPLYING | {
    MESSAGES + "/count_tokens": {"messages": HI},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [5]},
}
APP = "https://app.example"
MAX_BODY = 1_000_000


@pytest.fixture(scope="module")
def worker(stand_in_for_module):
    return stand_in_for_module()


@pytest.fixture(scope="module")
def server(launch_for_module, worker, tmp_path_factory):
    tenants = write_tenants(tmp_path_factory.mktemp("keys") / "t", a={}, b={"max_concurrent": 1})
    limits = [f"--max-request-bytes={MAX_BODY}", "--max-queued-mb=1", "--warm-ahead=false"]
    return launch_for_module.scheduler([worker], tenants, f"--cors-origins={APP}", *limits)


def hold(worker, monkeypatch):
    """Replies stop after one token, until they are cancelled."""

    def before_token(request, index, context):
        while index > 0 and context.is_active():
            threading.Event().wait(0.02)

    monkeypatch.setattr(worker, "before_token", before_token)


@pytest.mark.parametrize(("path", "body"), ROUTES.items())
def test_keys_origins_and_sizes(server, path, body):
    assert fetch(server, path, body).status == 401
    assert fetch(server, path, body, x_api_key="wrong").error["type"] == "authentication_error"
    assert fetch(server, path, body, x_api_key="unused", authorization="Bearer a-key").status == 200
    assert fetch(server, path, body, authorization="Bearer wrong", x_api_key="a-key").status == 401
    answer = fetch(server, path, body, x_api_key="a-key", origin=APP)
    assert (answer.status, answer.headers["access-control-allow-origin"]) == (200, APP)
    assert fetch(server, path, method="OPTIONS", origin="https://other.example").status == 403
    assert fetch(server, path, b" " * (MAX_BODY + 1), x_api_key="a-key").status == 413
    assert "64 deep" in fetch(server, path, b"[" * 999, x_api_key="a-key").error["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("path", "body"), REPLYING.items())
def test_a_reply_counts_against_its_tenant_until_its_client_leaves(
    server, worker, monkeypatch, path, body, stream
):
    hold(worker, monkeypatch)
    with connect(server, request_bytes(path, body | {"stream": stream}, x_api_key="b-key")):
        wait_until(lambda: worker.running == 1, "it runs")
        for other in ROUTES.items():
            answer = fetch(server, *other, x_api_key="b-key")
            assert (answer.status, answer.error["type"]) == (429, "rate_limit_error")
            assert int(answer.headers["retry-after"]) >= 1
    wait_until(lambda: worker.running == 0, "it is cancelled")
    wait_until(
        lambda: fetch(server, "/tokenize", {"prompt": "a"}, x_api_key="b-key").status == 200,
        "the tenant has room",
    )


def test_what_a_response_will_repeat_counts_against_its_tenant(server, worker, monkeypatch):
    hold(worker, monkeypatch)
    body = REPLYING[RESPONSES] | {"metadata": {"a": "b" * 600_000}}
    with connect(server, request_bytes(RESPONSES, body, x_api_key="a-key")):
        wait_until(lambda: worker.running == 1, "it runs")
        assert fetch(server, RESPONSES, body, x_api_key="a-key").status == 429
    wait_until(lambda: worker.running == 0, "it is cancelled")


def test_a_stream_that_loses_its_last_worker_ends_in_its_dialects_error(
    launch, stand_in, monkeypatch
):
    worker = stand_in()
    hold(worker, monkeypatch)
    server = launch.scheduler([worker])
    requests = [request_bytes(p, REPLYING[p] | {"stream": True}) for p in (RESPONSES, MESSAGES)]
    with connect(server, requests[0]) as response, connect(server, requests[1]) as message:
        for connection in (response, message):
            connection.recv(1, socket.MSG_PEEK)
        worker.stop()
        failed, error = (Answer(connection).named_events[-1] for connection in (response, message))
    assert pydantic.TypeAdapter(ResponseStreamEvent).validate_python(failed).response.error
    assert (failed["type"], error["error"]["type"]) == ("response.failed", "overloaded_error")


def test_a_client_that_stops_reading_is_cut_off(launch, stand_in):
    worker = stand_in(max_context=1 << 24)
    server = launch.scheduler([worker], "--stall-timeout=1s")
    endless = {"input": "a", "ignore_eos": True, "stream": True, "metadata": {"a": "b" * (8 << 20)}}
    with connect(server, request_bytes(RESPONSES, endless)):
        wait_until(lambda: worker.requests and worker.running == 0, "the reply is given up")
