"""What a worker does when all cached KV is recalled."""

import functools
import time

import pytest
from support.histories import cramped_worker, history, stop
from support.programs import wait_until
from support.protos import worker as pb
from support.worker_peer import Mirror, read, request

HOUR = 3600


@pytest.fixture
def start(launch, tiny_model):
    return functools.partial(cramped_worker, launch, tiny_model)


def recall(*peers, seconds_ago=0):
    purge = {"tenant_tag": 2**64 - 1, "unix_ms": int(1000 * (time.time() - seconds_ago))}
    for peer in peers:
        peer.stub.PurgeTenant(pb.WorkerPurgeTenantRequest(purges=[purge]))


def outcome(peer, message):
    """The cached tokens, and whether its tokens may rest on KV of others."""
    admitted, *rest = peer.start(message)
    (foreign,) = {m.picked.foreign_kv for m in rest if m.HasField("picked")}
    return admitted.admitted.cached_tokens, foreign


def from_peer(first, source):
    return history(first, prefix_source={"address": source.server.address, "tokens": 192})


def test_a_worker_says_when_it_may_have_kv_of_others_and_fetches_none_after_a_recall(start):
    old, new = start("--kv-host-gb=0.01"), start()
    assert [outcome(old, history(first)) for first in range(3)] == [(0, False)] * 3
    assert outcome(new, from_peer(0, old)) == (192, True)
    assert outcome(new, history(0)) == (192, True)
    assert outcome(new, history(0, bypass_cache=True)) == (0, False)

    recall(new, seconds_ago=3 * HOUR)
    assert outcome(new, history(0)) == (0, False)
    assert outcome(new, from_peer(1, old))[0] == 0, "the source has missed the recall"

    recall(old, new, seconds_ago=2 * HOUR)
    old.generate(history(0))
    assert outcome(new, from_peer(0, old)) == (192, True)

    recall(old, new)
    old.generate(history(0))
    assert outcome(new, from_peer(0, old)) == (0, False)


def test_a_request_that_runs_through_a_recall_leaves_no_chunk(start):
    worker = start("--kv-cache-tokens=2048")
    stream = worker.start(request(200, max_tokens=1800, tenant="a"))
    assert next(stream).HasField("admitted") and next(stream).HasField("picked")
    recall(worker)
    assert Mirror(worker).last.load.running == 1
    stream.cancel()
    wait_until(lambda: not Mirror(worker).last.load.running, "it has ended")
    assert read(worker.start(request(200, tenant="a"))).cached_tokens == 0


def test_a_store_that_is_taken_in_undergoes_the_recall_that_it_missed(start, tmp_path):
    def start_on(name):
        return start(f"--kv-dir={tmp_path / name}", "--kv-disk-gb=0.1")

    away, present = start_on("away"), start_on("present")
    assert outcome(away, history(0, conversation_id="c")) == (0, True)
    recall(present)
    for worker in (away, present):
        stop(worker)
    assert list((tmp_path / "away").glob("*.kv"))
    (tmp_path / "away").rename(tmp_path / "present/adopted-0")
    mirror = Mirror(start_on("present"))
    assert not mirror.chunks and list(mirror.records) == [("", "c")]
