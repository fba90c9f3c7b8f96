"""The scheduler among stand-in workers that fail, restart and lose events on cue."""

import random
import signal
import socket
import subprocess
import threading

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.client import Reply
from support.http_client import fetch
from support.programs import DEADLINE, run, wait_until
from support.protos import admin
from support.protos import worker as pb
from support.rpc_errors import fails_with
from support.stand_in_worker import CHUNK, chunk_keys, stored

REQUEST = {"tokens": {"ids": [7] * 100}, "max_tokens": 20, "sampling": {"seed": 1}}


class Gate:
    """A `before_token` that holds replies before one of their tokens, until it is opened."""

    def __init__(self, index=1):
        self._index = index
        self.opened = threading.Event()

    def __call__(self, request, index, context):
        while index == self._index and context.is_active() and not self.opened.wait(0.01):
            pass


def abort_before_token(at, code=grpc.StatusCode.UNAVAILABLE):
    return lambda request, index, context: index == at and context.abort(code, "on cue")


def cached_chunks(client):
    return [status.kv_cached_tokens // CHUNK for status in client.workers()]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_reply_moves_with_its_tokens_seed_and_cached_count(launch, stand_in):
    first, second = stand_in(cached=chunk_keys([7] * 100)), stand_in()
    client = launch.scheduler([first, second]).client()
    first.before_token = abort_before_token(10)
    moved = client.generate(tokens=REQUEST["tokens"], max_tokens=20)

    (resumed,) = second.requests
    assert (resumed.prompt, resumed.generated) == ([7] * 100, moved.token_ids[:10])
    assert not resumed.HasField("prefix_source")
    assert (moved.finish.worker, moved.finish.failovers) == (second.address, 1)
    assert moved.start.cached_tokens == moved.finish.cached_tokens == 96
    first.before_token = lambda *_: None
    whole = client.generate(**REQUEST | {"sampling": {"seed": moved.start.seed}})
    assert (whole.finish.failovers, whole.text, whole.digest) == (0, moved.text, moved.digest)


def test_with_no_worker_of_its_fingerprint_left_a_cut_reply_is_an_error(launch, stand_in):
    worker, stranger = stand_in(), stand_in(fingerprint="f2")
    client = launch.scheduler([worker, stranger]).client()
    worker.before_token = abort_before_token(10)
    received = []
    with fails_with("UNAVAILABLE", worker.address, "on cue"):
        for response in client.stream(**REQUEST, fingerprint="f1"):
            received += response.delta.token_ids
    assert (len(received), stranger.requests) == (10, [])


@pytest.mark.parametrize(("code", "tried"), [("UNAVAILABLE", 3), ("INTERNAL", 1)])
def test_a_poisonous_request_is_not_passed_round_the_fleet(launch, stand_in, code, tried):
    workers = [stand_in() for _ in range(5)]
    for worker in workers:
        worker.before_token = abort_before_token(0, grpc.StatusCode[code])
    with fails_with(code, "on cue"):
        launch.scheduler(workers).client().generate(**REQUEST)
    assert sum(len(worker.requests) for worker in workers) == tried


def test_a_lost_event_brings_a_fresh_snapshot_and_harms_no_stream(launch, stand_in):
    worker = stand_in()
    client = launch.scheduler([worker]).client()
    worker.before_token = gate = Gate()
    stream = client.stream(**REQUEST)
    wait_until(lambda: cached_chunks(client) == [6], "the prompt is indexed")

    evicted = chunk_keys([7] * 100)[2:]
    worker.chunks -= set(evicted)
    dropped = pb.CacheEvent(dropped={"tier": pb.TIER_DEVICE, "keys": b"".join(evicted)})
    worker.publish(dropped, lose=True)
    wait_until(lambda: cached_chunks(client) == [2], "the index is true again")
    gate.opened.set()
    assert Reply.collect(stream).finish.failovers == 0


def test_a_chunk_counts_while_any_tier_holds_it(launch, stand_in):
    keys = chunk_keys([7] * 100)
    worker = stand_in(cached=keys)
    client = launch.scheduler([worker]).client()
    worker.publish(
        pb.CacheEvent(stored={"tier": pb.TIER_HOST, "keys": b"".join(keys[:4])}),
        pb.CacheEvent(dropped={"tier": pb.TIER_DEVICE, "keys": b"".join(keys)}),
    )
    wait_until(lambda: cached_chunks(client) == [4], "only the host's chunks count")


def test_a_worker_restarted_in_place_gets_no_credit_even_from_a_late_event(launch, stand_in):
    keys = chunk_keys([7] * 100)
    old, other = stand_in(cached=keys), stand_in(cached=keys[:1])
    client = launch.scheduler([old, other]).client()
    assert client.generate(**REQUEST).finish.worker == old.address

    old.stop_listening()
    wait_until(lambda: not is_listening(old.port), "its port is free")
    stand_in(port=old.port, device="new")
    old.publish(stored(chunk_keys([8] * 100)))
    wait_until(lambda: sorted(cached_chunks(client)) == [1, 12], "the late event has arrived")
    old.stop()
    wait_until(lambda: any(w.device == "new" for w in client.workers()), "the worker is back")
    assert sorted(cached_chunks(client)) == [0, 1]
    assert client.generate(**REQUEST).finish.worker == other.address


def test_replicas_learn_from_the_workers_alone_even_of_a_large_cache(launch, stand_in):
    many = [random.randbytes(32) for _ in range(5 << 15)]  # 5 MiB in one message.
    workers = [stand_in(), stand_in(cached=many, kv_capacity_tokens=1 << 30), stand_in()]
    first = launch.scheduler(workers).client()
    assert max(cached_chunks(first)) == len(many)
    turns = [{"tokens": {"ids": [id] * 100}, "max_tokens": 1} for id in range(3, 9)]
    homes = [first.generate(**turn).finish.worker for turn in turns]
    assert len(set(homes)) == 3

    second = launch.scheduler(workers).client()
    assert [second.generate(**turn).finish.worker for turn in turns[::-1]] == homes[::-1]


def test_a_name_is_resolved_and_its_workers_come_and_go(launch, stand_in):
    worker = stand_in()
    client = launch.scheduler([f"dns:///localhost:{worker.port}"]).client()
    assert client.generate(**REQUEST).finish.worker == worker.address
    worker.stop()
    wait_until(lambda: client.workers()[0].state == admin.WORKER_STATE_UNREACHABLE, "it is missed")
    with fails_with("UNAVAILABLE", "no worker"):
        client.generate(**REQUEST)
    stand_in(port=worker.port)
    wait_until(lambda: client.workers()[0].state == admin.WORKER_STATE_READY, "it is back")
    assert client.generate(**REQUEST).finish.reason == "length"


def test_a_drained_worker_finishes_its_replies_and_gets_no_more(launch, stand_in):
    home, other = stand_in(cached=chunk_keys([7] * 100)), stand_in()
    client = launch.scheduler([home, other]).client()
    home.before_token = gate = Gate()
    stream = client.stream(**REQUEST)
    wait_until(lambda: home.running == 1, "the reply has begun")

    client.admin.DrainWorker(admin.DrainWorkerRequest(worker=home.address))
    assert client.generate(**REQUEST).finish.worker == other.address
    source = other.requests[0].prefix_source
    assert (source.address, source.tokens) == (home.address, 96)
    gate.opened.set()
    assert (Reply.collect(stream).finish.worker, len(home.requests)) == (home.address, 1)
    with fails_with("NOT_FOUND", "nobody:1"):
        client.admin.DrainWorker(admin.DrainWorkerRequest(worker="nobody:1"))


def test_a_thousand_cancellations_and_deadlines_leave_nothing_behind(launch, stand_in):
    worker = stand_in(slots=4)
    client = launch.scheduler([worker], "--log-level=warning").client()
    expected = client.generate(**REQUEST).digest
    worker.before_token = gate = Gate()
    neighbour = client.stream(**REQUEST)
    wait_until(lambda: worker.running == 1, "the neighbour has begun")

    rounds = 0
    while rounds < 20 or len(worker.requests) <= 20:  # On a slow machine few get that far.
        rounds += 1
        cancelled = [client.stream(**REQUEST) for _ in range(25)]
        expiring = [client.stream(timeout=0.002 * i, **REQUEST) for i in range(25)]
        for stream in cancelled:
            stream.cancel()
        assert {stream.code().name for stream in expiring} <= {"DEADLINE_EXCEEDED", "CANCELLED"}

    def only_the_neighbour_is_left():
        fleet = client.admin.ListWorkers(admin.ListWorkersRequest())
        return (fleet.queued, fleet.workers[0].in_flight, worker.running) == (0, 1, 1)

    wait_until(only_the_neighbour_is_left, "all is released")
    gate.opened.set()
    assert Reply.collect(neighbour).digest == expected


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        (["--max-unread-bytes=200000"], {"RESOURCE_EXHAUSTED"}),
        (["--max-unread-bytes=1000000000", "--stall-timeout=500ms"], {"CANCELLED"}),
    ],
)
def test_a_client_that_stops_reading_is_cut_off_while_others_go_on(launch, stand_in, flags, codes):
    worker = stand_in(max_context=1 << 30)
    scheduler = launch.scheduler([worker], *flags)
    slow, others = scheduler.client(), scheduler.client()
    # Without probing, the client's window stays small, and fills soon.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    slow.inference = type(slow.inference)(grpc.insecure_channel(scheduler.address, options))
    stalled = slow.stream(text="a", top_logprobs=20)
    next(stalled)

    assert len({others.generate(**REQUEST).digest for _ in range(16)}) == 1
    wait_until(lambda: worker.running == 0, "the worker is freed")
    with pytest.raises(grpc.RpcError) as caught:
        list(stalled)
    assert caught.value.code().name in codes


def health_of(client, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    response = health_pb2_grpc.HealthStub(client.channel).Check(request, timeout=DEADLINE)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(response.status)


def test_sigterm_turns_unready_finishes_open_and_queued_streams_and_exits_0(launch, stand_in):
    worker = stand_in(slots=16)
    scheduler = launch.scheduler([worker])
    client = scheduler.client()
    worker.before_token = gate = Gate()
    streams = [client.stream(**REQUEST) for _ in range(20)]
    wait_until(lambda: client.admin.ListWorkers(admin.ListWorkersRequest()).queued == 4, "4 wait")
    assert health_of(client, "reprise.v1.Inference") == "SERVING"

    scheduler.process.send_signal(signal.SIGTERM)
    wait_until(lambda: health_of(client) == "NOT_SERVING", "it is unready")
    assert health_of(client, "liveness") == "SERVING"
    with fails_with("UNAVAILABLE", "draining"):
        client.generate(**REQUEST)
    gate.opened.set()
    assert len({Reply.collect(stream).digest for stream in streams}) == 1
    assert scheduler.process.wait(DEADLINE) == 0


def test_a_drain_that_runs_out_of_time_ends_streams_with_an_error(launch, stand_in):
    worker = stand_in()
    scheduler = launch.scheduler([worker], "--drain-timeout=0")
    worker.before_token = Gate()
    stream = scheduler.client().stream(**REQUEST)
    next(stream)
    assert scheduler.stop() == 0
    with fails_with("UNAVAILABLE", "stopped"):
        list(stream)


def test_a_silent_stream_outlasts_pings_and_the_age_of_its_connection(launch, stand_in):
    worker = stand_in()
    scheduler = launch.scheduler([worker], "--max-connection-age=2s")
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    channel = grpc.insecure_channel(scheduler.address, [*options, ("grpc.enable_http_proxy", 0)])
    client = scheduler.client()
    client.inference = type(client.inference)(channel)
    worker.before_token = gate = Gate(0)
    stream = client.stream(**REQUEST)
    responses = [next(stream)]

    # A channel that is told to connect again turns idle, and then resolves its name afresh.
    states = []
    channel.subscribe(states.append)
    wait_until(lambda: grpc.ChannelConnectivity.IDLE in states, "the connection has aged")
    gate.opened.set()
    assert Reply.collect([*responses, *stream]).finish.completion_tokens == 20


def test_metrics_agree_with_the_replies(launch, stand_in):
    first, second = stand_in(cached=chunk_keys([7] * 100)), stand_in()
    scheduler = launch.scheduler([first, second])
    first.before_token = abort_before_token(10)
    finish = scheduler.client().generate(**REQUEST).finish
    with fails_with("INVALID_ARGUMENT"):
        scheduler.client().generate()

    text = fetch(scheduler, "/metrics").text
    for sample in (
        'requests_total{code="OK",model="tiny",tenant="default"} 1',
        'requests_total{code="INVALID_ARGUMENT",model="",tenant="default"} 1',
        f'prompt_tokens_total{{model="tiny",tenant="default"}} {finish.prompt_tokens}',
        f'cached_tokens_total{{model="tiny",tenant="default"}} {finish.cached_tokens}',
        f'completion_tokens_total{{model="tiny",tenant="default"}} {finish.completion_tokens}',
        "failovers_total 1",
        'time_to_first_token_seconds_count{model="tiny",tenant="default"} 1',
        'time_between_tokens_seconds_count{model="tiny",tenant="default"} 19',
        'workers{state="ready"} 2',
        "requests_running 0",
    ):
        assert f"reprise_scheduler_{sample}" in text.splitlines()
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_an_idle_scheduler_sleeps(launch, stand_in):
    server = launch.scheduler([stand_in()])
    server.client().generate(**REQUEST)
    assert server.share_of_a_core() < 0.05


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 1, "--worker-addresses is empty"),
        (["--worker-addresses=worker"], 1, "is not of the form host:port"),
        (["--host=0.0.0.0"], 2, "--allow-unauthenticated"),
        (["--routing=random"], 2, "longest-prefix"),
        (["--tenants=missing.json"], 1, "missing.json"),
        (["--template-date=today"], 1, "today"),
    ],
)
def test_a_bad_flag_stops_start_up(flags, status, message):
    result = run("reprise-scheduler", "--grpc-port=0", "--http-port=0", *flags)
    assert result.returncode == status
    assert message in result.stderr
