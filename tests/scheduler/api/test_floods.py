"""Descriptors, connections, calls and bytes are bounded, and nobody is locked out by another."""

import contextlib
import json
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from support.checkpoints import write_checkpoint, write_text_files
from support.client import Reply
from support.floods import GENERATE, BareHttp2, idle_connections, is_closed, prefix
from support.http_client import COMPLETIONS, Answer, connect, fetch, request_bytes
from support.programs import DEADLINE, wait_until
from support.protos import inference
from support.tenants import write_tenants
from tokenizers import Tokenizer

REQUEST = {"tokens": {"ids": [5, 6, 7]}, "max_tokens": 3, "sampling": {"seed": 1}, "timeout": 30}
BODY = {"prompt": [5, 6, 7], "max_tokens": 3, "seed": 1}
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]
WATCH = "/grpc.health.v1.Health/Watch"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
MIB = 1 << 20


@pytest.fixture
def tenants(tmp_path):
    return write_tenants(tmp_path / "tenants.json", a={}, b={})


@pytest.fixture
def held(stand_in):
    """Makes workers on which tenant a's replies stop after one token, until `release` is set."""
    release = threading.Event()

    def before_token(request, index, context):
        while request.tenant == "a" and index > 0 and context.is_active():
            if release.wait(0.1):
                return

    def make(**options):
        worker = stand_in(**options)
        worker.before_token, worker.release = before_token, release
        return worker

    yield make
    release.set()


def assert_serves(server, tenant):
    """Over both protocols, each on a new connection."""
    digest = server.client(f"{tenant}-key", OWN_CONNECTION).generate(**REQUEST).digest
    answer = fetch(server, COMPLETIONS, BODY, authorization=f"Bearer {tenant}-key")
    assert answer.json["reprise"]["digest"] == digest
    assert fetch(server, "/readyz").status == 200


def test_a_scheduler_accepts_again_after_more_connections_than_descriptors(
    launch, stand_in, tenants
):
    server = launch.scheduler([stand_in()], tenants, descriptors=256)
    before = server.open_descriptors()
    with idle_connections(server.grpc_port, 600):
        wait_until(lambda: server.open_descriptors() > 150, "it has taken many")
    wait_until(lambda: server.open_descriptors() <= before, "they are gone")
    assert_serves(server, "a")


def test_a_scheduler_accepts_again_after_accept_itself_has_failed(launch, stand_in, tenants):
    server = launch.scheduler([stand_in()], tenants)
    soft, hard = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (8, hard))
    with idle_connections(server.grpc_port, 1), idle_connections(server.http_port, 1):
        wait_until(lambda: server.log.count("accept") >= 2, "both ports have failed")
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (soft, hard))
    assert_serves(server, "a")


def test_strangers_keep_nobody_out_and_cut_no_stream(launch, held, stand_in, tenants, tmp_path):
    worker = held()
    server = launch.scheduler([worker], tenants, "--metrics-port=0", descriptors=256)
    stream = server.client("a-key").stream(**REQUEST)
    start = next(stream)
    with (
        idle_connections(server.grpc_port, 300),
        idle_connections(server.http_port, 300, request_bytes("/healthz") + b"GET /"),
        idle_connections(server.metrics_port, 100),
    ):
        assert_serves(server, "b")
        assert fetch(SimpleNamespace(http_port=server.metrics_port), "/healthz").status == 200
        assert server.open_descriptors() < 240

        write_tenants(tmp_path / "tenants.json", a={}, c={})  # It can still open files.
        wait_until(
            lambda: fetch(server, "/v1/models", authorization="Bearer c-key").status == 200,
            "the new tenant is known",
        )
        worker.release.set()
        assert Reply.collect([start, *stream]).finish.completion_tokens == 3


def test_a_tenant_that_takes_every_connection_leaves_room_for_another(launch, stand_in, tenants):
    server = launch.scheduler([stand_in()], tenants, descriptors=256)
    unfinished = request_bytes(COMPLETIONS, BODY, authorization="Bearer a-key")[:-1]
    with idle_connections(server.http_port, 160, unfinished) as connections:
        connections[-1].settimeout(30)
        refusal = Answer(connections[-1])
        assert (refusal.status, refusal.headers["retry-after"]) == (429, "1")
        assert "connections" in refusal.error["message"]
        assert_serves(server, "b")
        assert not is_closed(connections[0])


def test_idle_connections_of_a_tenant_give_way(launch, stand_in, tenants):
    server = launch.scheduler([stand_in()], tenants, descriptors=256)
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            request = request_bytes("/v1/models", authorization="Bearer a-key")
            connection = stack.enter_context(connect(server, request))
            connection.settimeout(30)
            assert Answer(connection).status == 200


@pytest.mark.measures_memory
def test_calls_with_no_key_are_refused_on_their_headers(launch, stand_in, tenants):
    server = launch.scheduler([stand_in()], tenants)
    assert_serves(server, "a")
    before = server.resident_bytes()
    with BareHttp2(server.grpc_port) as client:
        for _ in range(20):
            calls = {client.open() for _ in range(1000)}
            assert calls <= client.sync()
        assert server.resident_bytes() < before + 16 * MIB
        assert_serves(server, "a")


@pytest.mark.parametrize(
    ("path", "sending"), [(WATCH, prefix(0)), (REFLECTION, b"")], ids=["health", "reflection"]
)
def test_calls_that_need_no_key_are_bounded(launch, stand_in, tenants, path, sending):
    server = launch.scheduler([stand_in()], tenants)
    with BareHttp2(server.grpc_port) as client:
        calls = {client.open(path, sending) for _ in range(100)}
        assert len(calls - client.sync()) == 32
        check = health_pb2_grpc.HealthStub(server.client().channel).Check
        answer = check(health_pb2.HealthCheckRequest(), timeout=DEADLINE)
        assert answer.status == answer.SERVING


def test_the_open_calls_of_a_tenant_are_bounded_over_all_its_connections(launch, stand_in, tenants):
    server = launch.scheduler([stand_in()], tenants)
    with contextlib.ExitStack() as stack:
        still_open = 0
        for _ in range(5):
            client = stack.enter_context(BareHttp2(server.grpc_port))
            calls = {client.open(authorization="Bearer a-key") for _ in range(7000)}
            still_open += len(calls - client.sync())
        assert still_open == 32768
        assert_serves(server, "b")


@pytest.mark.parametrize("path", [GENERATE, WATCH, REFLECTION])
def test_a_huge_message_is_refused_from_its_prefix(launch, stand_in, tenants, path):
    server = launch.scheduler([stand_in()], tenants)
    with BareHttp2(server.grpc_port) as client:
        assert client.open(path, prefix(1 << 30), authorization="Bearer a-key") in client.sync()


@pytest.mark.parametrize(
    ("key", "code"), [("a-key", "RESOURCE_EXHAUSTED"), ("wrong", "UNAUTHENTICATED")]
)
@pytest.mark.measures_memory
def test_a_huge_message_is_never_held(launch, stand_in, tenants, key, code):
    server = launch.scheduler([stand_in()], tenants)
    assert_serves(server, "a")
    before = server.resident_bytes(peak=True)
    with pytest.raises(grpc.RpcError) as refusal:
        server.client(key).generate(text="a" * 128 * MIB)
    assert refusal.value.code().name == code
    assert server.resident_bytes(peak=True) < before + 16 * MIB


def test_messages_that_are_arriving_count_against_their_tenant(launch, stand_in, tenants):
    flags = [tenants, "--max-queued-mb=1", "--max-request-bytes=1000000"]
    server = launch.scheduler([stand_in()], *flags)
    padded = json.dumps(BODY).encode().ljust(600_000)

    def upload(tenant):
        return fetch(server, COMPLETIONS, padded, authorization=f"Bearer {tenant}-key").status

    with BareHttp2(server.grpc_port) as client:
        _, second = (
            client.open(sending=prefix(600_000), authorization="Bearer a-key") for _ in "12"
        )
        assert client.sync() == {second}
        assert (upload("a"), upload("b")) == (429, 200)
    wait_until(lambda: upload("a") == 200, "its share is given back")


def test_answers_that_are_not_read_count_against_their_tenant(launch, stand_in, tenants, tmp_path):
    write_text_files(tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_tokens([long_token := "x" * 100_000])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    worker = stand_in(tmp_path, vocabulary=tokenizer.get_vocab_size())
    worker.script = [tokenizer.token_to_id(long_token)] * 200
    flags = ["--max-queued-mb=1", "--max-request-bytes=1000000", f"--max-unread-bytes={32 * MIB}"]
    server = launch.scheduler([worker], tenants, *flags)

    def ask(tenant):
        return fetch(server, COMPLETIONS, BODY, authorization=f"Bearer {tenant}-key").status

    long = request_bytes(COMPLETIONS, BODY | {"max_tokens": 200}, authorization="Bearer a-key")
    with connect(server, long) as connection:
        connection.recv(1, socket.MSG_PEEK)
        assert (ask("a"), ask("b")) == (429, 200)
        assert len(Answer(connection).json["choices"][0]["text"]) == 200 * len(long_token)
        wait_until(lambda: ask("a") == 200, "its share is given back")


def test_no_call_is_lost_as_connections_age(launch, stand_in):
    server = launch.scheduler([stand_in()], "--max-connection-age=1s", "--log-level=warning")

    def call_through_several_connections(_):
        client, digests = server.client(options=OWN_CONNECTION), set()
        while not digests or time.monotonic() < end:
            digests.add(client.generate(**REQUEST).digest)
        return digests

    end = time.monotonic() + 4
    with ThreadPoolExecutor(8) as pool:
        assert len(set.union(*pool.map(call_through_several_connections, range(8)))) == 1


def test_a_call_that_stalls_or_runs_out_of_time_is_ended_by_the_server(launch, held, tenants):
    worker = held()
    server = launch.scheduler([worker], tenants, "--stall-timeout=1s")
    message = inference.GenerateRequest(tokens={"ids": [5]}, max_tokens=9).SerializeToString()
    whole, key = prefix(len(message)) + message, "Bearer a-key"
    with BareHttp2(server.grpc_port) as client, idle_connections(server.grpc_port, 1) as (silent,):
        patient = client.open(sending=whole, authorization=key)
        calls = {client.open(sending=part, authorization=key) for part in (b"", whole[:-1])}
        calls.add(client.open(sending=whole, authorization=key, grpc_timeout="2S"))
        wait_until(lambda: calls <= client.sync(), "they are ended", deadline=30)
        wait_until(lambda: is_closed(silent) and worker.running == 1, "nothing is left of them")
        assert patient not in client.sync()


def test_health_can_be_watched_and_described(launch, stand_in, tenants):
    worker = stand_in()
    channel = launch.scheduler([worker], tenants).client().channel
    stub, statuses = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckResponse
    watch = stub.Watch(health_pb2.HealthCheckRequest(), timeout=DEADLINE)
    assert next(watch).status == statuses.SERVING
    worker.stop()
    assert next(watch).status == statuses.NOT_SERVING
    with pytest.raises(grpc.RpcError) as unknown:
        stub.Check(health_pb2.HealthCheckRequest(service="other"), timeout=DEADLINE)
    assert unknown.value.code() == grpc.StatusCode.NOT_FOUND

    reflection = ProtoReflectionDescriptorDatabase(channel)
    for service in reflection.get_services():
        file = reflection.FindFileContainingSymbol(service)
        assert service in [f"{file.package}.{described.name}" for described in file.service]
    with pytest.raises(KeyError):
        reflection.FindFileContainingSymbol("reprise.v1.Nothing")


def with_long_key(server):
    body = BODY | {"prompt_cache_key": "k" * 8 * MIB}
    return connect(server, request_bytes(COMPLETIONS, body, authorization="Bearer a-key"))


def waiting(server):
    text = fetch(server, "/metrics").text
    return float(text.split("\nreprise_scheduler_requests_waiting ")[1].split()[0])


def fill_the_slot(server):
    stream = server.client("a-key").stream(**REQUEST | {"timeout": DEADLINE})
    next(stream)
    return stream


@pytest.mark.measures_memory
def test_a_waiting_request_keeps_nothing_that_it_does_not_need(launch, held, tenants):
    server = launch.scheduler([held(slots=1)], tenants, "--max-queued-mb=32")
    running = fill_the_slot(server)
    before = server.resident_bytes()
    with contextlib.ExitStack() as stack:
        for count in range(1, 21):
            stack.enter_context(with_long_key(server))
            wait_until(lambda count=count: waiting(server) == count, "it waits", deadline=30)
        wait_until(lambda: server.resident_bytes() < before + 32 * MIB, "it is free", deadline=10)
    running.cancel()


@pytest.mark.parametrize(
    "fields",
    [
        # A few bytes on the wire for each, and many times that once parsed or tokenized.
        {"chat": {"messages": [{"role": "assistant", "tool_calls": [{"name": "f"}] * 20_000}]}},
        {"text": "z" * 100_000},
        {"text": "z", "stop": ["s" * 4096] * 12},
    ],
    ids=["parsed", "tokenized", "stop strings"],
)
def test_a_waiting_request_counts_as_what_it_takes_in_memory(
    launch, held, tenants, fields, tmp_path
):
    counts_calls = "{{ messages[0].content }} {{ (messages[0].tool_calls or []) | length }}"
    folder = write_checkpoint(tmp_path / "model", chat_template=counts_calls)
    worker = held(folder=folder, slots=1, max_context=1 << 17)
    server = launch.scheduler([worker], tenants, "--max-queued-mb=1")
    running = fill_the_slot(server)
    client = server.client("a-key")
    with ThreadPoolExecutor(8) as pool:
        calls = [client.stream(**fields, max_tokens=2) for _ in range(8)]
        try:
            ends = as_completed([pool.submit(call.details) for call in calls], timeout=30)
            for end in islice(ends, 5):
                assert "bytes of queued requests" in end.result()
        finally:
            for call in [*calls, running]:
                call.cancel()
