"""A real reprise-worker, spoken to as a scheduler speaks to it."""

import itertools
import os
import signal
import subprocess
import urllib.error
import urllib.request

import pytest
from grpc_health.v1 import health_pb2
from support import checkpoints
from support.programs import DEADLINE, run, wait_until
from support.protos import worker as pb
from support.rpc_errors import fails_with
from support.worker_peer import Mirror, Peer, is_idle, read, request

LONG = 8000  # More tokens than any test waits for.
SERVING = health_pb2.HealthCheckResponse.SERVING


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "long"
    return checkpoints.write_checkpoint(folder, max_position_embeddings=2 * LONG)


@pytest.fixture(scope="module")
def shared(launch_for_module, model):
    return Peer(launch_for_module.worker(model, "--slots=4", "--threads=1"))


@pytest.fixture
def fresh(launch, model):
    return lambda *flags: Peer(launch.worker(model, "--threads=1", *flags))


@pytest.mark.parametrize(("reuse", "canonical_end", "cached"), [(True, 169, 128), (False, 70, 64)])
def test_a_second_turn_reuses_what_is_canonical(fresh, reuse, canonical_end, cached):
    peer = fresh(f"--reuse-replies={reuse}")
    first = request(max_tokens=100, conversation_id="c")
    reply = peer.generate(first)
    record = reply.finished.record
    assert (reply.cached_tokens, record.tokens, record.canonical_end) == (0, 169, canonical_end)

    second = {"prompt": [*first.prompt, *reply.ids, 1, 2], "top_logprobs": 2}
    warm = peer.generate(request(**second))
    cold = peer.generate(request(**second, bypass_cache=True))
    assert (warm.cached_tokens, cold.cached_tokens) == (cached, 0)
    assert warm.tokens == cold.tokens
    assert [len(token.top_ids) for token in warm.tokens] == [2] * 8


def test_another_worker_goes_on_with_the_same_bits(shared, fresh):
    whole = shared.generate(request(max_tokens=30))
    other = fresh("--chunk-tokens=16", "--threads=2", "--draft=ngram")
    fingerprint = Mirror(shared).description.fingerprint
    rest = request(max_tokens=30, generated=whole.ids[:10], fingerprint=fingerprint)
    assert other.generate(rest).tokens == whole.tokens[10:]


def test_a_stop_id_is_streamed_and_ends_the_reply(shared):
    ids = shared.generate(request()).ids
    reply = shared.generate(request(stop_token_ids=[ids[3]]))
    assert reply.finished.stopped
    assert reply.ids == ids[: ids.index(ids[3]) + 1]


def test_bad_requests_are_named_and_change_no_neighbour(shared):
    alone = shared.generate(request(max_tokens=300))
    neighbour = shared.start(request(max_tokens=300))
    vocabulary = Mirror(shared).description.vocabulary
    for message, words in [
        (request(prompt=[1, -1]), "prompt has token id -1"),
        (request(stop_token_ids=[vocabulary]), f"stop_token_ids has token id {vocabulary}"),
        (request(2 * LONG), f"{2 * LONG} tokens leaves no room"),
        (request(prompt=[200] * 3_000_000), "3000000 tokens leaves no room"),  # Over 5 MiB.
        (request(top_logprobs=-1), "top_logprobs is -1"),
        (request(sampling=pb.ResolvedSampling()), "repetition_penalty is 0"),
        (request(conversation_id="x" * 2000), "conversation_id has 2000 bytes"),
    ]:
        with fails_with("INVALID_ARGUMENT", words):
            shared.generate(message)
    with fails_with("FAILED_PRECONDITION", "fingerprint other"):
        shared.generate(request(fingerprint="other"))
    assert read(neighbour).tokens == alone.tokens


def test_disconnects_and_deadlines_free_everything(shared):
    alone = shared.generate(request(max_tokens=500))
    neighbour = shared.start(request(max_tokens=500, request_id="x"))
    for wave in range(50):
        calls = [shared.start(request(300, wave, LONG, request_id="x"))]
        next(calls[0])  # It has a slot. Overtaken, it would wait for a whole long reply.
        calls += [
            shared.start(request(300, wave + i, LONG, request_id="x"), 0.02 if i % 2 else DEADLINE)
            for i in range(1, 20)
        ]
        list(itertools.islice(calls[0], wave % 4))
        for call in calls[::2]:
            call.cancel()
        for call in calls[1::2]:
            with fails_with("DEADLINE_EXCEEDED"):
                list(call)
    assert read(neighbour).tokens == alone.tokens
    wait_until(lambda: is_idle(shared), "nothing is running, waiting or pinned")


def test_a_cancelled_call_leaves_its_chunks_and_record(shared):
    mirror = Mirror(shared)
    call = shared.start(request(max_tokens=LONG, tenant="stop", conversation_id="c"))
    list(itertools.islice(call, 3))
    call.cancel()
    mirror.follow_until(lambda: ("stop", "c") in mirror.records)
    assert shared.generate(request(tenant="stop")).cached_tokens == 64


def test_a_reader_that_stalls_is_cut_off_and_others_go_on(fresh):
    peer = fresh("--max-unread-bytes=65536")
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    stalled = Peer(peer.server, small_window).start(request(max_tokens=LONG, top_logprobs=20))
    next(stalled)
    others = [peer.start(request(first=i, max_tokens=50)) for i in range(16)]
    assert [len(read(call).tokens) for call in others] == [50] * 16
    wait_until(lambda: is_idle(peer), "the stalled request is dropped")
    with fails_with("RESOURCE_EXHAUSTED", "unread"):
        list(stalled)


def test_a_full_queue_refuses_while_liveness_and_the_pulse_go_on(fresh):
    peer = fresh("--slots=1", "--max-waiting=2")
    mirror = Mirror(peer)
    calls = [peer.start(request(LONG - 1, 0, LONG))]
    next(calls[0])  # It has the slot. Three that arrive at once would overfill the queue.
    calls += [peer.start(request(LONG - 1, first, LONG)) for first in (1, 2)]
    mirror.follow_until(lambda: mirror.last.load.waiting == 2)
    assert mirror.last.load.backlog_tokens > LONG
    with fails_with("RESOURCE_EXHAUSTED"):
        peer.generate(request())
    assert peer.health("liveness") == peer.health() == SERVING
    for call in calls:
        call.cancel()
    mirror.follow_until(lambda: mirror.last.load == pb.WorkerLoad())
    idle_since = mirror.messages
    mirror.follow_until(lambda: mirror.messages == idle_since + 2)


def test_changes_lead_to_what_a_fresh_snapshot_says(fresh):
    peer = fresh("--kv-cache-tokens=512", "--max-records=3")
    mirror = Mirror(peer)
    for i in range(6):
        peer.generate(request(200, i, tenant="ab"[i % 2], conversation_id=str(i)))
    mirror.follow_until(lambda: ("b", "5") in mirror.records and len(mirror.records) == 3)
    snapshot = Mirror(peer)
    assert (mirror.chunks, mirror.records) == (snapshot.chunks, snapshot.records)
    assert len(mirror.chunks) == 7
    assert set(mirror.records) == {("a", "2"), ("a", "4"), ("b", "5")}  # Each evicted its own.

    delete = peer.stub.DeleteConversation
    assert not delete(pb.WorkerDeleteConversationRequest(tenant="b", conversation_id="4")).found
    assert delete(pb.WorkerDeleteConversationRequest(tenant="a", conversation_id="4")).found
    purged = peer.stub.PurgeTenant(pb.WorkerPurgeTenantRequest(tenant="b"))
    assert (purged.chunks, purged.conversations) == (3, 1)  # a kept its half of the 8 pages.
    mirror.follow_until(lambda: len(mirror.chunks) == 4 and set(mirror.records) == {("a", "2")})


def test_a_large_snapshot_comes_in_pages(fresh):
    peer = fresh()
    names = {"tenant": "t" * 1000, "prompt_tokens": 1, "max_tokens": 1}
    for wave in range(30):
        ids = [f"{wave}/{i}".ljust(1000) for i in range(100)]
        for call in [peer.start(request(**names, conversation_id=name)) for name in ids]:
            read(call)
    mirror = Mirror(peer)
    assert (len(mirror.records), mirror.snapshot_bytes > 5 << 20) == (3000, True)


def test_model_files_arrive_whole(shared, model):
    files = {}
    for piece in shared.stub.GetModelFiles(pb.GetModelFilesRequest()):
        files[piece.name] = files.get(piece.name, b"") + piece.content
    assert "config.json" in files
    assert files["tokenizer.json"] == (model / "tokenizer.json").read_bytes()


def test_sigterm_lets_open_streams_finish(fresh):
    peer = fresh("--slots=2", f"--drain-timeout={DEADLINE}s")
    mirror = Mirror(peer)
    blockers = [peer.start(request(LONG - 1, first, LONG)) for first in range(2)]
    mirror.follow_until(lambda: mirror.last.load.running == 2)
    calls = [peer.start(request(first=i, max_tokens=20)) for i in range(20)]
    mirror.follow_until(lambda: mirror.last.load.waiting == 20)

    peer.server.process.send_signal(signal.SIGTERM)
    mirror.follow_until(lambda: mirror.last.load.draining)
    assert peer.health() != SERVING
    with fails_with("UNAVAILABLE"):
        peer.generate(request())
    for blocker in blockers:
        blocker.cancel()
    assert [len(read(call).tokens) for call in calls] == [20] * 20
    assert peer.server.process.wait(DEADLINE) == 0


def test_a_drain_that_runs_out_of_time_sends_requests_elsewhere(fresh):
    peer = fresh("--drain-timeout=0s", "--profile")
    call = peer.start(request(LONG - 1, max_tokens=LONG))
    next(call)
    assert peer.server.stop() == 0
    with fails_with("UNAVAILABLE"):
        list(call)
    assert "Attend" in peer.server.log


def block_the_engine_at_its_first_dump(peer, folder):
    """Its thread will block for good when it opens the dump's draft."""
    for thread in os.listdir(f"/proc/{peer.server.process.pid}/task"):
        os.mkfifo(folder / f"request-1.tsv.{thread}.tmp")


def test_probes_never_wait_for_the_engine(fresh, tmp_path):
    peer = fresh("--rank-timeout=1h", f"--kv-dump={tmp_path}", "--metrics-port=0")
    block_the_engine_at_its_first_dump(peer, tmp_path)
    with fails_with("DEADLINE_EXCEEDED"):
        read(peer.start(request(max_tokens=1), timeout=1))
    assert peer.health("liveness") == SERVING
    assert urllib.request.urlopen(f"{peer.server.url}/healthz", timeout=DEADLINE).status == 200


def test_a_hung_engine_fails_its_calls_and_exits_but_an_idle_one_does_not(fresh, tmp_path):
    peer = fresh("--rank-timeout=1s", f"--kv-dump={tmp_path}")
    mirror = Mirror(peer)
    mirror.follow_until(lambda: mirror.messages > 10)  # Two seconds of pulses.
    block_the_engine_at_its_first_dump(peer, tmp_path)
    with fails_with("UNAVAILABLE"):
        peer.generate(request())
    assert peer.server.process.wait(DEADLINE) == 1
    assert "the engine has hung" in peer.server.log


def test_an_idle_worker_sleeps(fresh):
    peer = fresh("--threads=2")
    peer.generate(request())
    assert peer.server.share_of_a_core() < 0.05


def test_metrics_agree_with_the_replies_and_readiness_follows_a_drain(fresh):
    peer = fresh("--metrics-port=0")
    cached = [peer.generate(request(200)).cached_tokens for _ in range(2)]
    metrics = peer.metrics()
    assert metrics['cached_tokens_total{tier="device"}'] == sum(cached) == 192
    assert metrics['requests_total{code="OK"}'] == metrics["queue_seconds_count"] == 2
    assert (metrics["prompt_tokens_total"], metrics["completion_tokens_total"]) == (400, 16)
    assert metrics["time_between_tokens_seconds_count"] == 14
    assert metrics['kv_stored_tokens{tier="device"}'] == 192
    assert metrics["requests_running"] == metrics["kv_usage_ratio"] == 0

    def get(path):
        return urllib.request.urlopen(peer.server.url + path, timeout=DEADLINE).read()

    subprocess.run(["promtool", "check", "metrics"], input=get("/metrics"), check=True)
    assert get("/readyz") == b"ok\n"
    peer.stub.Drain(pb.DrainRequest())
    assert get("/healthz") == b"ok\n"
    for path, code in [("/readyz", "503"), ("/other", "404")]:
        with pytest.raises(urllib.error.HTTPError, match=code):
            get(path)


def test_kv_dump_says_who_wrote_each_row(fresh, tmp_path):
    fresh(f"--kv-dump={tmp_path / 'dump'}").generate(request(3, max_tokens=3))
    (dump,) = (tmp_path / "dump").iterdir()
    header, *rows = [line.split("\t") for line in dump.read_text().splitlines()]
    assert header[:3] == ["position", "token", "writer"]
    assert [row[2] for row in rows] == ["prefill"] * 3 + ["decode"] * 2


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--chunk-tokens=48", "--chunk-tokens is 48"),
        ("--device=tpu", '--device is "tpu"'),
        ("--slots=0", "--slots is 0"),
        ("--memory-fraction=nan", "--memory-fraction is nan"),
        ("--host=0.0.0.0", "--allow-unauthenticated"),
        ("--kv-host-gb=-1", "--kv-host-gb is -1"),
        ("--kv-host-gb=1000000", "the host has"),
        ("--kv-dir=/dev/null/kv", "/dev/null/kv"),
        ("--draft=mtp", "no MTP layer"),
        ("--max-context=99999", f"the model's limit is {2 * LONG}"),
        ("--kv-cache-tokens=2000000000", "enough for"),
    ],
)
def test_a_bad_setting_stops_start_up_by_name(model, flag, words):
    common = [f"--model={model}", "--device=cpu", "--grpc-port=0", "--log-format=text"]
    result = run("reprise-worker", *common, flag)
    assert result.returncode in (1, 2)
    assert words in result.stderr


def test_verify_passes_on_the_real_model(real_model):
    result = run("reprise-worker", "verify", f"--model={real_model}")
    assert result.returncode == 0, result.stdout + result.stderr
    checks = ("resume offsets", "chunk sizes", "batch", "preemption", "decoded rows", "drafts")
    for check in (*checks, "adapters"):
        assert f"ok    {check}" in result.stdout
