"""HTTP itself: framing, limits, credentials, clients that stall or leave, and shutting down."""

import contextlib
import hashlib
import json
import resource
import signal
import socket
import ssl
import threading
from pathlib import Path

import pytest
from support.certificates import Authority
from support.http_client import COMPLETIONS, Answer, connect, fetch, request_bytes
from support.programs import DEADLINE, run, wait_until
from support.tenants import write_tenants

SHORT = {"prompt": [5, 6, 7], "max_tokens": 3, "seed": 1}
ENDLESS = SHORT | {"max_tokens": 1_000_000, "ignore_eos": True}
MAX_BODY = 100_000


@pytest.fixture(scope="module")
def server(launch_for_module, stand_in_for_module):
    return launch_for_module.scheduler([stand_in_for_module()], f"--max-request-bytes={MAX_BODY}")


def hold_after_first_token(worker):
    """Stops every reply after its first token, until the event is set or the call cancelled."""
    release = threading.Event()

    def before_token(request, index, context):
        while index > 0 and context.is_active() and not release.wait(0.05):
            pass

    worker.before_token = before_token
    return release


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def test_probes_and_metrics(server):
    assert fetch(server, "/healthz?verbose").text == "ok\n"
    assert fetch(server, "/readyz", method="HEAD").status == 200
    metrics = fetch(server, "/metrics")
    assert metrics.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert "reprise_scheduler_" in metrics.text


def test_a_connection_serves_request_after_request(server):
    with connect(server) as connection:
        for body, status in [
            (SHORT, 200),
            (SHORT | {"stream": True}, 200),
            ({}, 400),
            (SHORT, 200),
        ]:
            connection.sendall(request_bytes(COMPLETIONS, body))
            assert Answer(connection).status == status
        last = request_bytes("/healthz", connection="close")
        connection.sendall(request_bytes(COMPLETIONS, SHORT) * 2 + last)
        pipelined = read_to_end(connection)
    assert pipelined.count(b"text_completion") == 2
    assert pipelined.endswith(b"ok\n")


def test_a_body_may_be_chunked_announced_or_dribbled(server):
    expected = fetch(server, COMPLETIONS, SHORT).json["reprise"]
    body = json.dumps(SHORT).encode()
    head = request_bytes(
        COMPLETIONS, method="POST", transfer_encoding="chunked", expect="100-continue"
    )
    with connect(server, head) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")
        assert Answer(connection).json["reprise"] == expected
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request_bytes(COMPLETIONS, body):
            connection.sendall(bytes([byte]))
        assert Answer(connection).json["reprise"] == expected


def test_http_1_0_gets_a_stream_without_chunks(server):
    request = request_bytes(COMPLETIONS, SHORT | {"stream": True}).replace(b"/1.1", b"/1.0")
    with connect(server, request) as connection:
        assert read_to_end(connection).endswith(b"}\n\ndata: [DONE]\n\n")


CHUNKED = request_bytes(COMPLETIONS, method="POST", transfer_encoding="chunked")
BAD_REQUESTS = {
    "not HTTP": (b"hello there\r\n\r\n", 400),
    "long header": (request_bytes("/healthz", cookie="a" * 40_000), 400),
    "negative length": (request_bytes(COMPLETIONS, b"", content_length=-1), 400),
    "two framings": (request_bytes(COMPLETIONS, b"{}", transfer_encoding="chunked"), 400),
    "bad chunk": (CHUNKED + b"zz\r\n", 400),
    "endless chunk line": (CHUNKED + b"1;" + b"a" * 100_000, 400),
    "declared too long": (request_bytes(COMPLETIONS, b"", content_length=10**15), 413),
    "sent too long": (request_bytes(COMPLETIONS, b" " * 20_000_000), 413),
    "chunked too long": (CHUNKED + b"fffffff\r\n" + b" " * (MAX_BODY + 1), 413),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_is_answered_before_the_connection_closes(server, name):
    request, status = BAD_REQUESTS[name]
    with connect(server, request) as connection:
        answer = Answer(connection)
        assert (answer.status, answer.headers["connection"]) == (status, "close")
        assert answer.error["message"]
        assert connection.recv(1) == b""
    assert fetch(server, COMPLETIONS, json.dumps(SHORT).encode().ljust(MAX_BODY)).status == 200


def test_unfinished_uploads_count_against_their_tenant(launch, stand_in):
    server = launch.scheduler([stand_in()], "--max-queued-mb=1", "--max-request-bytes=1000000")
    padded = json.dumps(SHORT).encode().ljust(600_000)
    with connect(server, request_bytes(COMPLETIONS, padded)[:-1]):
        # The two uploads race, and the second is sure to lose only once the first has been read.
        wait_until(lambda: not has_unread_input(server), "the first upload has arrived")
        assert fetch(server, COMPLETIONS, padded).status == 429
    wait_until(lambda: fetch(server, COMPLETIONS, padded).status == 200, "its share is given back")


def has_unread_input(server):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    port = f":{server.http_port:04X}"
    ours = [row for row in rows if row[3] == "01" and port in row[1] + row[2]]
    return any(row[4] != "00000000:00000000" for row in ours)


def test_keys_and_quotas(launch, stand_in, tmp_path):
    tenant = {"name": "a", "key_sha256": hashlib.sha256(b"key").hexdigest(), "max_concurrent": 2}
    text = json.dumps({"tenants": [tenant]}, indent=1).replace("\n", "\r\n")
    (tmp_path / "tenants.json").write_bytes(("\ufeff" + text).encode())
    worker = stand_in()
    server = launch.scheduler([worker], f"--tenants={tmp_path / 'tenants.json'}")
    for path, body in [(COMPLETIONS, SHORT), ("/v1/models", None)]:
        assert fetch(server, path, body).headers["www-authenticate"] == "Bearer"
        assert fetch(server, path, body, authorization="Bearer wrong").status == 401
        assert fetch(server, path, body, authorization="Bearer key").status == 200
    assert worker.requests[-1].tenant == "a"
    assert [fetch(server, path).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3

    answer = fetch(server, COMPLETIONS, SHORT | {"n": 3}, authorization="Bearer key")
    assert answer.status == 400
    assert "n is 3, over the tenant's limit of 2 requests" in answer.error["message"]

    hold_after_first_token(worker)
    other = server.client("key").stream(text="a", max_tokens=9)
    next(other)
    body = SHORT | {"n": 2, "stream": True}
    answer = fetch(server, COMPLETIONS, body, authorization="Bearer key")
    assert (answer.status, answer.error["type"]) == (429, "rate_limit_error")
    assert int(answer.headers["retry-after"]) >= 1
    other.cancel()
    wait_until(lambda: worker.running == 0, "the other choices are cancelled")


def test_choices_cannot_overrun_a_token_rate(launch, stand_in, tmp_path):
    worker = stand_in()
    server = launch.scheduler(
        [worker], write_tenants(tmp_path / "t", a={"tokens_per_minute": 1000})
    )
    body = {"prompt": [7] * 900, "max_tokens": 4, "n": 32, "bypass_cache": True}
    answer = fetch(server, COMPLETIONS, body, authorization="Bearer a-key")
    assert (answer.status, len(worker.requests)) == (400, 1)
    assert "n is 32, and the choices come to more than 27931 tokens" in answer.error["message"]


def test_tls_with_client_certificates(launch, stand_in, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("localhost")
    flags = [f"--tls-cert={certificate}", f"--tls-key={key}", f"--tls-client-ca={authority.path}"]
    server = launch.scheduler([stand_in()], *flags)
    context = ssl.create_default_context(cafile=authority.path)

    def stream():
        with context.wrap_socket(connect(server), server_hostname="localhost") as connection:
            connection.sendall(request_bytes(COMPLETIONS, SHORT | {"stream": True}))
            return Answer(connection).events

    with pytest.raises(OSError):
        stream()
    context.load_cert_chain(*authority.issue("client"))
    assert stream()[-1] == "[DONE]"
    with contextlib.suppress(ConnectionError), connect(server, request_bytes("/healthz")) as plain:
        assert b"HTTP" not in read_to_end(plain)


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_cancels_every_choice(launch, stand_in, stream):
    worker = stand_in()
    hold_after_first_token(worker)
    server = launch.scheduler([worker])
    with connect(server, request_bytes(COMPLETIONS, ENDLESS | {"n": 3, "stream": stream})):
        wait_until(lambda: worker.running == 3, "all are running")
    wait_until(lambda: worker.running == 0, "all are cancelled")
    assert server.stop() == 0


def test_a_client_that_stalls_is_cut_off(launch, stand_in):
    worker = stand_in(max_context=1 << 20)
    # The limit on unread output would end the reply too, but with an error and not by closing.
    server = launch.scheduler([worker], "--stall-timeout=1s", f"--max-unread-bytes={1 << 30}")
    whole = request_bytes(COMPLETIONS, SHORT)
    senders = [connect(server, part) for part in (b"", whole[:10], whole[:-1])]
    with connect(
        server, request_bytes(COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 20})
    ) as reader:
        wait_until(lambda: worker.requests and worker.running == 0, "the reply is given up")
        assert b"[DONE]" not in read_to_end(reader)
    for sender in senders:
        with sender:
            assert sender.recv(1) == b""


def test_a_stream_that_loses_its_last_worker_ends_in_an_error(launch, stand_in):
    worker = stand_in()
    hold_after_first_token(worker)
    server = launch.scheduler([worker])
    with connect(server, request_bytes(COMPLETIONS, SHORT | {"stream": True})) as connection:
        connection.recv(1, socket.MSG_PEEK)
        worker.stop()
        answer = Answer(connection)
    assert (answer.status, answer.events[-1]["error"]["code"]) == (200, "unavailable")
    wait_until(lambda: fetch(server, "/readyz").status == 503, "it is unready")
    refusal = fetch(server, COMPLETIONS, SHORT)
    assert (refusal.status, refusal.headers["connection"]) == (503, "close")
    assert fetch(server, "/healthz").status == 200


def test_a_thousand_streams_share_a_few_threads_and_finish_through_a_drain(launch, stand_in):
    streams = 1000
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    worker = stand_in(slots=streams)
    release = threading.Event()
    worker.before_token = lambda request, index, context: index == 0 or release.wait(DEADLINE)
    server = launch.scheduler([worker])
    with contextlib.ExitStack() as stack:
        stack.callback(release.set)
        request = request_bytes(COMPLETIONS, SHORT | {"stream": True})
        connections = [stack.enter_context(connect(server, request)) for _ in range(streams)]
        for connection in connections:
            assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < streams / 4

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: fetch(server, "/readyz").status == 503, "it is draining")
        assert fetch(server, COMPLETIONS, SHORT).status == 503
        release.set()
        digests = {Answer(connection).events[-2]["reprise"]["digest"] for connection in connections}
        assert len(digests) == 1
        assert server.process.wait(DEADLINE) == 0


def test_a_taken_port_stops_start_up(server):
    flags = [
        "--grpc-port=0",
        f"--http-port={server.http_port}",
        f"--worker-addresses={server.address}",
    ]
    result = run("reprise-scheduler", *flags)
    assert result.returncode == 1
    assert f"cannot serve HTTP on 127.0.0.1:{server.http_port}" in result.stderr
