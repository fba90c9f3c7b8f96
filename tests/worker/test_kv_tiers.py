"""The host and disk tiers of real workers."""

import functools
import os
import random
import signal
import subprocess
import time

import pytest
from support import checkpoints
from support.devices import on_every_device
from support.histories import CRAMPED, cramped_worker, history, stop
from support.programs import program, run, wait_until
from support.protos import worker as pb
from support.rpc_errors import fails_with
from support.worker_peer import Mirror, Peer, request


@pytest.fixture
def start(launch, tiny_model):
    return functools.partial(cramped_worker, launch, tiny_model)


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


def test_the_host_tier_keeps_to_its_size(start):
    peer = start("--kv-host-gb=0.0005")  # Five chunks.
    for first in range(4):
        peer.generate(history(first))
    assert sum(tier == pb.TIER_HOST for tier, _ in Mirror(peer).chunks) == 5


@on_every_device
def test_ranks_that_are_processes_share_a_store_with_any_other_tp(
    launch, on_disk, tmp_path, device
):
    model = checkpoints.write_checkpoint(tmp_path / "model", "qwen2", num_key_value_heads=2)
    flags = [f"--device={device}", "--share-gpu", "--kv-host-gb=0.05", on_disk]
    four = cramped_worker(launch, model, *flags, processes=4)
    cold = [four.generate(history(first)).tokens for first in range(2)]
    assert four.generate(history(0)).tokens == cold[0]
    assert four.metrics()['cached_tokens_total{tier="host"}'] == 192
    stop(four)

    for processes in (1, 2):
        other = cramped_worker(launch, model, *flags, processes=processes)
        stored = len(cold)
        assert [other.generate(history(first)).tokens for first in range(stored)] == cold
        assert other.metrics()['cached_tokens_total{tier="disk"}'] == stored * 192
        cold.append(other.generate(history(stored)).tokens)
        stop(other)


def test_after_a_restart_the_next_turn_is_as_warm_and_has_the_cold_bits(start, on_disk, tiny_model):
    before = start(on_disk)
    first = request(100, max_tokens=40, tenant="a", conversation_id="c")
    reply = before.generate(first)
    second = run("reprise-worker", f"--model={tiny_model}", "--grpc-port=0", on_disk)
    assert (second.returncode, "in use by another worker" in second.stderr) == (1, True)
    stop(before)

    after = start(on_disk)
    assert Mirror(after).records == {("a", "c"): reply.finished.record}
    turn = {"prompt": [*first.prompt, *reply.ids, 5], "tenant": "a"}
    warm = after.generate(history(0, **turn))
    assert warm.cached_tokens == after.metrics()['cached_tokens_total{tier="disk"}'] == 128
    assert warm.tokens == after.generate(history(0, **turn, bypass_cache=True)).tokens


def test_records_outlive_a_kill_and_deleted_ones_stay_deleted(start, on_disk, tmp_path):
    before = start(on_disk)
    before.generate(request(conversation_id="deleted"))
    before.stub.DeleteConversation(pb.WorkerDeleteConversationRequest(conversation_id="deleted"))
    record = before.generate(request(conversation_id="kept")).finished.record
    wait_until(lambda: b"kept" in (tmp_path / "kv/records").read_bytes(), "the record is logged")
    before.server.kill()
    assert Mirror(start(on_disk)).records == {("", "kept"): record}


def test_no_answer_is_wrong_after_kills_at_random_moments(start, on_disk):
    """Set REPRISE_KILLS for a longer run."""
    rounds = int(os.environ.get("REPRISE_KILLS", "200"))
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


@pytest.fixture
def start_on_mount(launch, tiny_model, tmp_path, on_disk):
    """Starts a worker that alone sees a file system mounted on its folder."""
    folder = tmp_path / "kv"
    folder.mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", folder]).returncode != 0:
        pytest.skip("this user may not mount in a namespace")
    worker = [program("reprise-worker"), f"--model={tiny_model}", "--device=cpu", "--grpc-port=0"]

    def start(mount):
        shell = ["sh", "-c", f'mount {mount} "$0" && exec "$@"', folder]
        return Peer(launch.start(*private, *shell, *worker, *CRAMPED, on_disk))

    return start


def chunks_on_disk(mirror):
    return {key for tier, key in mirror.chunks if tier == pb.TIER_DISK}


def test_a_full_disk_fails_no_request_and_makes_room_for_newer_chunks(start, start_on_mount):
    reference = start()
    peer = start_on_mount("-t tmpfs -o size=800k none")  # Seven chunks.
    for first in range(3):
        assert peer.generate(history(first)).tokens == reference.generate(history(first)).tokens
    wait_until(lambda: peer.metrics()['disk_errors_total{operation="write"}'], "a write fails")
    assert peer.generate(history(3)).tokens == reference.generate(history(3)).tokens
    mirror = Mirror(peer)
    newest = {key for tier, key in mirror.chunks if tier == pb.TIER_DEVICE}
    assert len(newest) == 3
    mirror.follow_until(lambda: newest <= chunks_on_disk(mirror))


def test_a_read_only_disk_is_still_read_and_fails_only_a_purge(start_on_mount, start, on_disk):
    before = start(on_disk)
    cold = before.generate(history(0, conversation_id="c"))
    stop(before)

    peer = start_on_mount('--bind -o ro "$0"')
    assert list(Mirror(peer).records) == [("", "c")]
    peer.generate(history(1, conversation_id="d"))
    wait_until(lambda: peer.metrics()['disk_errors_total{operation="write"}'] == 3, "writes fail")
    warm = peer.generate(history(0))
    assert (warm.cached_tokens, warm.tokens) == (192, cold.tokens)
    with fails_with("FAILED_PRECONDITION", "Read-only file system"):
        peer.stub.PurgeTenant(pb.WorkerPurgeTenantRequest())
    stop(peer)


def test_purge_leaves_no_file_of_the_tenant(start, on_disk, tmp_path):
    peer = start(on_disk, "--kv-host-gb=0.05")
    mirror = Mirror(peer)
    for tenant in "ab":
        peer.generate(history(0, tenant=tenant, conversation_id="c"))
    mirror.follow_until(lambda: len(chunks_on_disk(mirror)) == 6)
    peer.stub.PurgeTenant(pb.WorkerPurgeTenantRequest(tenant="a"))
    assert len(list((tmp_path / "kv").glob("*.kv"))) == 3
    peer.server.kill()

    after = start(on_disk)
    assert list(Mirror(after).records) == [("b", "c")]
    assert [after.generate(history(0, tenant=name)).cached_tokens for name in "ab"] == [0, 192]


def test_a_request_from_before_a_purge_leaves_nothing_when_it_arrives_after(
    start, on_disk, tmp_path
):
    peer = start(on_disk)
    cold = peer.generate(history(0, tenant="a")).tokens
    peer.stub.PurgeTenant(pb.WorkerPurgeTenantRequest(tenant="a"))
    old = {"age_ms": 3_600_000, "conversation_id": "c"}
    assert peer.generate(history(0, tenant="a", **old)).tokens == cold
    with fails_with("CANCELLED", "purged"):
        peer.generate(history(0, tenant="a", warm_only=True, **old))
    assert not Mirror(peer).chunks

    peer.generate(history(0, tenant="b", **old))
    peer.generate(history(0, tenant="a", conversation_id="new"))
    assert set(Mirror(peer).records) == {("b", "c"), ("a", "new")}
    stop(peer)
    assert len(list((tmp_path / "kv").glob("*.kv"))) == 6


def test_a_store_that_no_purge_could_reach_is_refused(tiny_model, on_disk):
    result = run("reprise-worker", f"--model={tiny_model}", on_disk, "--prefix-cache=false")
    assert result.returncode != 0
    assert "--kv-dir needs --prefix-cache" in result.stderr


def test_chunks_and_records_expire(start, on_disk, tmp_path):
    peer = start(on_disk, "--kv-ttl=1s")
    mirror = Mirror(peer)
    peer.generate(history(0, conversation_id="c"))
    mirror.follow_until(lambda: mirror.chunks and mirror.records)
    mirror.follow_until(lambda: not mirror.chunks and not mirror.records)
    stop(peer)
    assert not list((tmp_path / "kv").glob("*.kv"))
    assert not Mirror(start(on_disk)).records
