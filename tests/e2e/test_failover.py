"""Real workers and schedulers that are killed, stopped and restarted."""

import signal

import pytest
from support.client import Reply, chat
from support.programs import DEADLINE, wait_until
from support.protos import admin
from support.tenants import write_tenants

STREAMS = [
    {
        "chat": chat(f"Tell me story number {i}. " * (i + 1)),
        "max_tokens": 600,
        "ignore_eos": True,
        "logprobs": True,
        "sampling": {"seed": i, "temperature": i % 4 * 0.4, "frequency_penalty": i % 2 * 0.5},
    }
    for i in range(16)
]
WORKER_FLAGS = ["--threads=1", "--drain-timeout=0"]


def contents(reply):
    logprobs = [entry.logprob for delta in reply.deltas for entry in delta.logprobs]
    return reply.digest, reply.token_ids, reply.text, logprobs


@pytest.fixture(scope="module")
def survivor(launch_for_module, tiny_model):
    return launch_for_module.worker(tiny_model, *WORKER_FLAGS)


@pytest.fixture(scope="module")
def undisturbed(launch_for_module, survivor):
    client = launch_for_module.scheduler([survivor]).client()
    streams = [client.stream(**request, bypass_cache=True) for request in STREAMS]
    return [contents(Reply.collect(stream)) for stream in streams]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_sixteen_streams_survive_the_loss_of_a_worker(
    launch, tiny_model, survivor, undisturbed, how
):
    victim = launch.worker(tiny_model, *WORKER_FLAGS)
    client = launch.scheduler([victim, survivor], "--worker-timeout=3s").client()
    streams = [client.stream(**request, cache_salt=how.name) for request in STREAMS]
    beginnings = [[next(stream), next(stream)] for stream in streams]

    victim.process.send_signal(how)
    replies = [Reply.collect([*b, *s]) for b, s in zip(beginnings, streams, strict=True)]
    assert [contents(reply) for reply in replies] == undisturbed
    moved = [reply for reply in replies if reply.finish.failovers]
    assert moved and all(reply.finish.worker == survivor.address for reply in moved)

    if how == signal.SIGTERM:
        assert victim.process.wait(DEADLINE) == 0
    if how == signal.SIGSTOP:
        victim.process.send_signal(signal.SIGCONT)
        wait_until(lambda: all(map(is_ready_and_idle, client.workers())), "it is taken back")


def is_ready_and_idle(status):
    return (status.state, status.running, status.in_flight) == (admin.WORKER_STATE_READY, 0, 0)


def turn(conversation, length):
    return {"tokens": {"ids": [3 + conversation] * length}, "max_tokens": 1}


def test_a_restarted_scheduler_routes_the_next_turn_warm(launch, tiny_model, survivor):
    workers = [survivor, launch.worker(tiny_model, *WORKER_FLAGS)]
    scheduler = launch.scheduler(workers)
    homes = [scheduler.client().generate(**turn(i, 200)).finish.worker for i in range(4)]
    assert len(set(homes)) == 2
    scheduler.kill()

    client = launch.scheduler(workers, "--await-workers=0").client()
    for i in reversed(range(4)):
        finish = client.generate(**turn(i, 300)).finish
        assert (finish.worker, finish.cached_tokens) == (homes[i], 192)


def test_a_restarted_worker_gets_no_credit_for_what_it_lost(launch, tiny_model):
    worker = launch.worker(tiny_model)
    client = launch.scheduler([worker]).client()
    client.generate(**turn(0, 200), conversation_id="x")
    wait_until(lambda: client.workers()[0].kv_cached_tokens == 192, "the chunks are indexed")

    worker.kill()
    launch.worker(tiny_model, f"--grpc-port={worker.grpc_port}", "--slots=5")
    wait_until(lambda: client.workers()[0].slots == 5, "the worker is back")
    assert (client.workers()[0].kv_cached_tokens, client.workers()[0].conversations) == (0, 0)


def test_a_cache_is_private_to_its_tenant_and_salt_until_it_is_purged(launch, survivor, tmp_path):
    scheduler = launch.scheduler([survivor], write_tenants(tmp_path / "t", a={}, b={"admin": True}))
    a, b = scheduler.client("a-key"), scheduler.client("b-key")

    def cached(client, **fields):
        return client.generate(**turn(9, 200), **fields).finish.cached_tokens

    assert [cached(a), cached(a), cached(b), cached(a, cache_salt="s")] == [0, 192, 0, 0]
    purged = b.admin.PurgeTenant(admin.PurgeTenantRequest(tenant="a"), metadata=b.metadata)
    assert (purged.chunks, cached(a), cached(b)) == (6, 0, 192)
