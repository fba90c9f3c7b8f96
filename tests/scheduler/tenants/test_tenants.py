"""Keys, privacy, quotas, fairness and TLS, through the scheduler's gRPC port."""

import collections
import contextlib
import threading

import grpc
import pytest
from support.certificates import Authority
from support.client import Reply
from support.programs import wait_until
from support.protos import admin, inference, inference_grpc
from support.rpc_errors import fails_with
from support.tenants import write_tenants

REQUEST = {"tokens": {"ids": [7] * 100}, "max_tokens": 4}


def call(client, service, method, **fields):
    module = admin if service == "admin" else inference
    request = getattr(module, f"{method}Request")(**fields)
    return getattr(getattr(client, service), method)(request, metadata=client.metadata)


def test_every_call_needs_a_key_and_admin_calls_an_admins(launch, stand_in, tmp_path):
    worker = stand_in()
    scheduler = launch.scheduler(
        [worker], write_tenants(tmp_path / "t", a={}, root={"admin": True})
    )
    calls = {
        "inference": ["Tokenize", "ListModels", "GetConversation", "DeleteConversation"],
        "admin": ["ListWorkers", "DrainWorker", "PurgeTenant"],
    }
    for key in (None, "wrong-key"):
        with fails_with("UNAUTHENTICATED"):
            scheduler.client(key).generate(**REQUEST)
        for service, methods in calls.items():
            for method in methods:
                with fails_with("UNAUTHENTICATED"):
                    call(scheduler.client(key), service, method)
    for method in calls["admin"]:
        with fails_with("PERMISSION_DENIED"):
            call(scheduler.client("a-key"), "admin", method)
    assert scheduler.client("root-key").workers()[0].address == worker.address
    assert worker.requests == []
    assert "-key" not in scheduler.log


def test_keys_change_without_a_restart(launch, stand_in, tmp_path):
    scheduler = launch.scheduler([stand_in()], write_tenants(tmp_path / "t", a={}))
    write_tenants(tmp_path / "t", b={})

    def b_is_known():
        with contextlib.suppress(grpc.RpcError):
            return scheduler.client("b-key").generate(**REQUEST)

    wait_until(b_is_known, "the file is read again")
    with fails_with("UNAUTHENTICATED"):
        scheduler.client("a-key").generate(**REQUEST)


def test_one_tenants_chunks_give_another_no_match(launch, stand_in, tmp_path):
    flags = [write_tenants(tmp_path / "t", a={}, b={}), "--routing=longest-prefix"]
    scheduler = launch.scheduler([stand_in(), stand_in()], *flags)
    first, again, other = (scheduler.client(f"{name}-key").generate(**REQUEST) for name in "aab")
    assert [reply.finish.cached_tokens for reply in (first, again, other)] == [0, 96, 0]
    # With no match, the worker that has done less is chosen.
    assert first.finish.worker == again.finish.worker != other.finish.worker


def test_records_are_private_and_a_purge_names_workers_it_missed(launch, stand_in, tmp_path):
    worker, gone = stand_in(), stand_in(max_context=8)
    tenants = write_tenants(tmp_path / "t", a={}, b={"admin": True})
    scheduler = launch.scheduler([worker, gone], tenants)
    a, b = scheduler.client("a-key"), scheduler.client("b-key")
    assert a.generate(**REQUEST, conversation_id="x").finish.worker == worker.address
    for method in ("GetConversation", "DeleteConversation"):
        with fails_with("NOT_FOUND"):
            call(b, "inference", method, conversation_id="x")

    gone.stop()
    wait_until(lambda: any(status.error for status in b.workers()), "a worker is missed")
    b.generate(text="b", max_tokens=1, conversation_id="x")
    assert call(a, "inference", "GetConversation", conversation_id="x").canonical_end == 100

    purged = call(b, "admin", "PurgeTenant", tenant="a")
    assert (purged.conversations, purged.unreached_workers) == (1, [gone.address])
    with fails_with("NOT_FOUND"):
        call(a, "inference", "GetConversation", conversation_id="x")
    assert call(b, "inference", "GetConversation", conversation_id="x").canonical_end == 1


@pytest.mark.parametrize(
    ("quota", "limit"),
    [
        ({"max_concurrent": 2}, "2 requests at once"),
        ({"max_queued": 1}, "1 queued requests"),
        ({"tokens_per_minute": 110}, "110 tokens a minute"),
    ],
)
def test_the_excess_is_refused_with_a_delay(launch, stand_in, tmp_path, quota, limit):
    worker, go_on = stand_in(slots=1), threading.Event()
    worker.before_token = lambda *_: go_on.wait()
    scheduler = launch.scheduler([worker], write_tenants(tmp_path / "t", a=quota | {"admin": True}))
    client = scheduler.client("a-key")
    try:
        streams = [client.stream(**REQUEST)]
        wait_until(lambda: worker.running == 1, "one runs")
        streams.append(client.stream(tokens={"ids": [7] * 2000}, max_tokens=1))
        wait_until(lambda: call(client, "admin", "ListWorkers").queued == 1, "one waits")
        with fails_with("RESOURCE_EXHAUSTED", limit) as caught:
            client.generate(**REQUEST)
    finally:
        go_on.set()
    assert int(dict(caught.value.trailing_metadata())["grpc-retry-pushback-ms"]) > 0
    assert [Reply.collect(stream).finish.reason for stream in streams] == ["length"] * 2


def test_a_flood_leaves_another_tenant_its_weighted_share(launch, stand_in, tmp_path):
    worker, go_on = stand_in(slots=2), threading.Event()
    worker.before_token = lambda *_: go_on.wait()
    tenants = write_tenants(tmp_path / "t", flood={"admin": True}, other={"weight": 3})
    scheduler = launch.scheduler([worker], tenants)
    flood, other = scheduler.client("flood-key"), scheduler.client("other-key")
    request = {"max_tokens": 2, "bypass_cache": True}
    try:
        streams = [flood.stream(tokens={"ids": [7] * 48}, **request) for _ in range(300)]
        wait_until(lambda: worker.running == 2, "the flood has both slots")
        streams += [other.stream(tokens={"ids": [7] * 98}, **request) for _ in range(100)]
        # The third that is sent is the other tenant's share of the full worker.
        wait_until(lambda: call(flood, "admin", "ListWorkers").queued == 397, "all wait")
    finally:
        go_on.set()
    wait_until(lambda: len(worker.requests) >= 150, "both have been served for a while")

    tokens = collections.Counter()
    for served in worker.requests[:150]:
        tokens[served.tenant] += len(served.prompt) + served.max_tokens
    assert tokens["other"] / tokens["flood"] == pytest.approx(3, rel=0.1)
    for stream in streams:
        stream.cancel()


def test_tls_to_clients_and_mutual_tls_to_workers(launch, tiny_model, tmp_path):
    authority, stranger = Authority(tmp_path), Authority(tmp_path, "stranger")

    def identity(prefix, name, issuer=authority):
        certificate, key = issuer.issue(name)
        return [f"--{prefix}-cert={certificate}", f"--{prefix}-key={key}"]

    trust = f"--worker-tls-ca={authority.path}"
    worker = launch.worker(tiny_model, trust, *identity("worker-tls", "worker"))
    inner = [trust, "--worker-tls-name=worker", *identity("worker-tls", "scheduler")]
    scheduler = launch.scheduler([worker], *inner, *identity("tls", "front"))

    client = scheduler.client()
    with fails_with("UNAVAILABLE"):
        client.generate(**REQUEST)
    credentials = grpc.ssl_channel_credentials(authority.path.read_bytes())
    channel = grpc.secure_channel(scheduler.address, credentials, [("grpc.enable_http_proxy", 0)])
    client.inference = inference_grpc.InferenceStub(channel)
    assert client.generate(**REQUEST).finish.worker == worker.address

    for flags in (
        [trust],
        [trust, *identity("worker-tls", "impostor", stranger)],
        [*inner, "--worker-tls-name=another"],
    ):
        refused = launch.scheduler([worker], *flags, wait=False)
        wait_until(lambda refused=refused: "cannot use a worker" in refused.log, "it is refused")
        assert "worker joined" not in refused.log


def test_a_request_that_must_stay_in_memory_reaches_no_worker_that_would_ignore_that(
    launch, stand_in
):
    old, new = stand_in(capabilities=[]), stand_in()
    client = launch.scheduler([old, new], "--routing=round-robin").client()
    for _ in range(2):
        client.generate(**REQUEST, prompt_cache_retention="in_memory")
    assert (len(old.requests), [request.memory_only for request in new.requests]) == (0, [True] * 2)
    new.stop()
    with fails_with("UNAVAILABLE"):
        client.generate(**REQUEST, prompt_cache_retention="in_memory")
    assert not old.requests
