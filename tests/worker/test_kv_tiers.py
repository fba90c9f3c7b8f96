"""The host and disk tiers of real workers."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.programs import run, wait_until
from support.protos import admin, worker_grpc
from support.protos import worker as pb
from support.worker_peer import Mirror, Peer, request

# A penalty reads the tokens that a page carries, so they must come back with it.
PENALISED = pb.ResolvedSampling(temperature=1, top_p=1, repetition_penalty=3, seed=1)


def history(first, **fields):
    """Three chunks and a little: as much as the workers here hold on their device."""
    return request(200, first, sampling=PENALISED, top_logprobs=1, **fields)


@pytest.fixture
def start(launch, tiny_model):
    flags = ["--threads=1", "--kv-cache-tokens=256", "--metrics-port=0"]
    return lambda *more: Peer(launch.worker(tiny_model, *flags, *more))


@pytest.fixture
def on_disk(tmp_path):
    return f"--kv-dir={tmp_path / 'kv'}"


def test_an_evicted_history_comes_back_from_the_host(start):
    peer = start("--kv-host-gb=0.05")
    cold = [peer.generate(history(first)) for first in range(4)]
    assert {tier for tier, _ in Mirror(peer).chunks} == {pb.TIER_DEVICE, pb.TIER_HOST}
    for first in range(4):
        warm = peer.generate(history(first))
        assert (warm.cached_tokens, warm.tokens) == (192, cold[first].tokens)
    assert peer.metrics()['cached_tokens_total{tier="host"}'] == 4 * 192


def test_after_a_restart_the_next_turn_is_as_warm_and_has_the_cold_bits(start, on_disk, tiny_model):
    before = start(on_disk)
    first = request(100, max_tokens=40, tenant="a", conversation_id="c")
    reply = before.generate(first)
    second = run("reprise-worker", f"--model={tiny_model}", "--grpc-port=0", on_disk)
    assert (second.returncode, "in use by another worker" in second.stderr) == (1, True)
    assert before.server.stop() == 0

    after = start(on_disk)
    assert Mirror(after).records == {("a", "c"): reply.finished.record}
    turn = {"prompt": [*first.prompt, *reply.ids, 5], "tenant": "a"}
    warm = after.generate(history(0, **turn))
    assert warm.cached_tokens == after.metrics()['cached_tokens_total{tier="disk"}'] == 128
    assert warm.tokens == after.generate(history(0, **turn, bypass_cache=True)).tokens


def test_no_answer_is_wrong_after_kills_at_random_moments(start, on_disk):
    """Set REPRISE_KILLS for a longer run."""
    rounds = int(os.environ.get("REPRISE_KILLS", "20"))
    reference = start()
    cold = [reference.generate(history(first)).tokens for first in range(12)]
    chance = random.Random(1)
    from_disk = 0
    for _ in range(rounds):
        peer = start(on_disk, "--kv-disk-gb=0.002")
        for first in chance.sample(range(12), 3):
            assert peer.generate(history(first)).tokens == cold[first]
        metrics = peer.metrics()
        from_disk += metrics['cached_tokens_total{tier="disk"}']
        assert metrics['disk_errors_total{operation="read"}'] == 0
        busy = [peer.start(history(first)) for first in chance.sample(range(12), 6)]
        time.sleep(chance.uniform(0, 0.03))
        peer.server.stop(signal.SIGKILL)
        del busy
    assert from_disk > 0


def test_purge_leaves_no_file_of_the_tenant(start, on_disk, tmp_path):
    peer = start(on_disk, "--kv-host-gb=0.05")
    mirror = Mirror(peer)
    for tenant in "ab":
        peer.generate(history(0, tenant=tenant, conversation_id="c"))
    mirror.follow_until(lambda: sum(tier == pb.TIER_DISK for tier, _ in mirror.chunks) == 6)
    peer.stub.PurgeTenant(pb.WorkerPurgeTenantRequest(tenant="a"))
    assert len(list((tmp_path / "kv").iterdir())) == 3
    assert peer.server.stop() == 0

    after = start(on_disk)
    assert list(Mirror(after).records) == [("b", "c")]
    assert [after.generate(history(0, tenant=name)).cached_tokens for name in "ab"] == [0, 192]


def test_chunks_and_records_expire(start, on_disk, tmp_path):
    peer = start(on_disk, "--kv-ttl=1s")
    mirror = Mirror(peer)
    peer.generate(history(0, conversation_id="c"))
    mirror.follow_until(lambda: mirror.chunks and mirror.records)
    mirror.follow_until(lambda: not mirror.chunks and not mirror.records)
    assert peer.server.stop() == 0
    assert not list((tmp_path / "kv").glob("*.kv"))


def moved(first, source, **fields):
    hint = pb.PrefixSource(address=getattr(source, "address", source), tokens=192)
    return history(first, prefix_source=hint, **fields)


def test_a_turn_that_moves_fetches_its_prefix_even_from_a_draining_worker(start):
    old, new = start("--kv-host-gb=0.05"), start()
    cold = [old.generate(history(first, tenant="a")) for first in range(2)]
    old.stub.Drain(pb.DrainRequest())
    for first in range(2):
        warm = new.generate(moved(first, old.server, tenant="a"))
        assert (warm.cached_tokens, warm.tokens) == (192, cold[first].tokens)
    assert new.metrics()['cached_tokens_total{tier="peer"}'] == 2 * 192
    assert new.generate(moved(0, old.server, tenant="b")).cached_tokens == 0


@pytest.mark.parametrize("fate", ["frozen", "dead", "unwilling", "other_slices", "misnamed"])
def test_a_source_that_fails_costs_only_time(start, fate):
    flags = {"unwilling": ["--kv-transfer=false"], "other_slices": ["--slices=2"]}
    old, new = start(*flags.get(fate, [])), start()
    old.generate(history(0))
    if fate == "frozen":
        old.server.process.send_signal(signal.SIGSTOP)
    elif fate == "dead":
        old.server.kill()
    reply = new.generate(moved(0, "no port" if fate == "misnamed" else old.server))
    assert reply.cached_tokens == 0
    assert reply.tokens == new.generate(history(0, bypass_cache=True)).tokens


def test_a_chunk_that_arrives_damaged_is_computed_again(start):
    old, new = start(), start()
    cold = old.generate(history(0))
    _, victim = max(Mirror(old).chunks)

    class Garbler(worker_grpc.WorkerServicer):
        def FetchChunk(self, message, context):
            chunk = old.stub.FetchChunk(message)
            if message.key == victim:
                chunk.image = chunk.image[:999] + bytes([chunk.image[999] ^ 1]) + chunk.image[1000:]
            return chunk

    relay = grpc.server(ThreadPoolExecutor(2))
    worker_grpc.add_WorkerServicer_to_server(Garbler(), relay)
    port = relay.add_insecure_port("127.0.0.1:0")
    relay.start()
    reply = new.generate(moved(0, f"127.0.0.1:{port}"))
    relay.stop(None)
    assert (reply.cached_tokens < 192, reply.tokens) == (True, cold.tokens)
    assert new.metrics()["fetch_errors_total"] == 1


def test_a_conversation_stays_warm_when_its_worker_is_drained(launch, start):
    workers = {peer.server.address: peer for peer in (start(), start())}
    client = launch.scheduler(list(workers)).client()
    turn = {"tokens": {"ids": range(200)}, "max_tokens": 4, "sampling": {"seed": 1}}
    cold = client.generate(**turn)
    old = workers.pop(cold.finish.worker)
    old.stub.Drain(pb.DrainRequest())
    wait_until(
        lambda: any(w.state == admin.WORKER_STATE_DRAINING for w in client.workers()),
        "the scheduler knows of the drain",
    )
    warm = client.generate(**turn)
    assert (warm.start.cached_tokens, warm.digest) == (192, cold.digest)
    assert workers[warm.finish.worker].metrics()['cached_tokens_total{tier="peer"}'] == 192
