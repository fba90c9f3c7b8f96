"""Chunks that move between real workers."""

import contextlib
import functools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support import checkpoints
from support.certificates import Authority
from support.histories import CRAMPED, cramped_worker, history
from support.programs import DEADLINE, freeze, wait_until
from support.protos import admin, worker_grpc
from support.protos import worker as pb
from support.rpc_errors import fails_with
from support.worker_peer import Mirror, Peer, request

CHUNK_BYTES = (1 << 20) + 4096  # Of `wide_model`.


@pytest.fixture
def start(launch, tiny_model):
    return functools.partial(cramped_worker, launch, tiny_model)


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Its chunks take several pieces each."""
    heads = {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128}
    return checkpoints.write_checkpoint(tmp_path_factory.mktemp("wide"), **heads)


@contextlib.contextmanager
def relay(fetch_chunk):
    """The address of a peer that answers FetchChunk with the given generator."""
    servicer = worker_grpc.WorkerServicer()
    servicer.FetchChunk = fetch_chunk
    server = grpc.server(ThreadPoolExecutor(64))
    worker_grpc.add_WorkerServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(None)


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
        freeze(old.server.process.pid)
    elif fate == "dead":
        old.server.kill()
    reply = new.generate(moved(0, "no port" if fate == "misnamed" else old.server))
    assert reply.cached_tokens == 0
    assert reply.tokens == new.generate(history(0, bypass_cache=True)).tokens


def test_ranks_that_are_processes_give_and_fetch_chunks(start):
    group, alone = start(processes=2), start()
    for first, (old, new) in enumerate([(group, alone), (alone, group)]):
        cold = old.generate(history(first))
        warm = new.generate(moved(first, old.server))
        assert (warm.cached_tokens, warm.tokens) == (192, cold.tokens)


def test_a_chunk_that_arrives_damaged_or_in_part_is_computed_again(launch, wide_model):
    old, new = (cramped_worker(launch, wide_model) for _ in range(2))

    def flip(pieces):
        pieces[2].piece = bytes([pieces[2].piece[0] ^ 1]) + pieces[2].piece[1:]
        return pieces

    def die(pieces):
        yield from pieces[:2]
        raise ConnectionError

    harms = [flip, die, lambda p: p[:-1], lambda p: [*p, p[-1]], lambda p: [p[1], p[0], *p[2:]]]
    for first, harm in enumerate(harms):
        cold = old.generate(history(first))
        victim = max(key for tier, key in Mirror(old).chunks if tier == pb.TIER_DEVICE)

        def garble(message, context, victim=victim, harm=harm):
            pieces = list(old.stub.FetchChunk(message))
            yield from harm(pieces) if message.key == victim else pieces

        with relay(garble) as address:
            reply = new.generate(moved(first, address))
            assert (reply.cached_tokens < 192, reply.tokens) == (True, cold.tokens)
            assert new.metrics()["fetch_errors_total"] >= first + 1


@contextlib.contextmanager
def wire(server, most_bytes, then):
    """The address of one connection to `server` that calls `then` after `most_bytes` from it."""
    listener = socket.create_server(("127.0.0.1", 0))

    def pipe(source, target, left=float("inf")):
        with contextlib.suppress(OSError):
            while left > 0 and (data := source.recv(1 << 16)):
                target.sendall(data)
                left -= len(data)

    def carry():
        with listener.accept()[0] as near, socket.socket() as far:
            far.connect(("127.0.0.1", server.grpc_port))
            threading.Thread(target=pipe, args=(near, far), daemon=True).start()
            pipe(far, near, most_bytes)
            then()
            near.shutdown(socket.SHUT_RDWR)

    with listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(DEADLINE)
        carried = pool.submit(carry)
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        carried.result()


def test_a_peer_that_dies_in_mid_transfer_costs_only_time(launch, wide_model):
    old, new = (cramped_worker(launch, wide_model) for _ in range(2))
    cold = old.generate(history(0))
    with wire(old.server, 3 * CHUNK_BYTES // 2, then=old.server.kill) as address:
        reply = new.generate(moved(0, address))
    assert (reply.cached_tokens <= 64, reply.tokens) == (True, cold.tokens)
    wait_until(lambda: new.metrics()["fetch_errors_total"] >= 2, "the lost chunks are counted")


def test_a_long_prefix_is_fetched_a_few_chunks_at_a_time(start):
    old, new = start("--kv-cache-tokens=2048"), start("--kv-cache-tokens=2048")
    cold = old.generate(request(2000))
    lock = threading.Lock()
    calls = {"open": 0, "most": 0}

    def count(message, context):
        with lock:
            calls["open"] += 1
            calls["most"] = max(calls.values())
        time.sleep(0.05)
        pieces = list(old.stub.FetchChunk(message))
        with lock:
            calls["open"] -= 1
        yield from pieces

    with relay(count) as address:
        warm = new.generate(request(2000, prefix_source={"address": address, "tokens": 2000}))
    assert (warm.cached_tokens, warm.tokens) == (1984, cold.tokens)
    assert calls["most"] <= 16


def first_order(new):
    """The request that a worker sends for a chunk of history 0."""
    orders = []

    def note(message, context):
        orders.append(message)
        yield from ()

    with relay(note) as address:
        new.generate(moved(0, address))
    return orders[0]


def test_a_faulty_worker_ends_its_requests_and_gives_no_chunk_until_it_is_undrained(start):
    old = start("--kv-cache-tokens=8192")
    order = first_order(old)
    running = old.start(request(1, max_tokens=4000, bypass_cache=True))
    next(running)
    old.stub.Drain(pb.DrainRequest(faulty=True))
    with fails_with("UNAVAILABLE", "faulty"):
        list(running)
    with fails_with("FAILED_PRECONDITION", "faulty"):
        list(old.stub.FetchChunk(order))
    old.stub.Undrain(pb.UndrainRequest())
    assert list(old.stub.FetchChunk(order))


def test_callers_that_do_not_read_cost_the_giver_little_memory(launch, wide_model):
    old = cramped_worker(launch, wide_model)
    order = first_order(old)
    before = old.server.resident_bytes(peak=True)
    slow = Peer(old.server, [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)])
    streams = [slow.stub.FetchChunk(order, timeout=DEADLINE) for _ in range(200)]
    slow.generate(request(1, max_tokens=50, bypass_cache=True))  # The orders were ahead of it.
    assert old.server.resident_bytes(peak=True) - before < 50 * CHUNK_BYTES
    for stream in streams:
        stream.cancel()
    sizes = [len(message.piece) for message in old.stub.FetchChunk(order, timeout=DEADLINE)]
    assert (sum(sizes), max(sizes)) == (CHUNK_BYTES, 256 << 10)


def test_a_request_for_a_chunk_that_cannot_be_met_is_refused(start):
    old = start()
    order = first_order(old)
    for change, code, complaint in [
        ({"kind": 1}, "FAILED_PRECONDITION", "no chunks of kind"),
        ({"drafter": 1}, "FAILED_PRECONDITION", "lack the state of drafter 1"),
        ({"key": b"short"}, "INVALID_ARGUMENT", "key has 5 bytes"),
        ({"key": bytes(32)}, "NOT_FOUND", "does not hold"),
        ({"tenant": "another"}, "NOT_FOUND", "does not hold"),
    ]:
        fields = {"kind": order.kind, "key": order.key} | change
        with fails_with(code, complaint):
            list(old.stub.FetchChunk(pb.FetchChunkRequest(**fields), timeout=DEADLINE))


def test_workers_fetch_under_mutual_tls_only_from_whom_they_trust(launch, tiny_model, tmp_path):
    ours, theirs = Authority(tmp_path), Authority(tmp_path, "stranger")

    def flags(name, issuer=ours):
        certificate, key = issuer.issue(name)
        files = {"ca": ours.path, "cert": certificate, "key": key}
        return [f"--worker-tls-{part}={path}" for part, path in files.items()]

    identity = flags("worker")
    old, new = (launch.worker(tiny_model, *CRAMPED, *identity) for _ in range(2))
    scheduler = launch.scheduler([old, new], *flags("scheduler"), "--worker-tls-name=worker")
    client = scheduler.client()
    turn = {"tokens": {"ids": range(200)}, "max_tokens": 4, "sampling": {"seed": 1}}
    cold = client.generate(**turn)
    client.admin.DrainWorker(admin.DrainWorkerRequest(worker=cold.finish.worker))
    warm = client.generate(**turn)
    assert warm.finish.worker != cold.finish.worker
    assert (warm.start.cached_tokens, warm.digest) == (192, cold.digest)

    def dial(server, authority):
        peer = Peer(server)
        certificate, key = (path.read_bytes() for path in ours.issue("caller"))
        credentials = grpc.ssl_channel_credentials(authority.path.read_bytes(), key, certificate)
        peer.stub = worker_grpc.WorkerStub(grpc.secure_channel(server.address, credentials))
        return peer

    member = dial(new if warm.finish.worker == new.address else old, ours)
    impostor = dial(launch.worker(tiny_model, *CRAMPED, *flags("impostor", theirs)), theirs)
    for first, (giver, taker) in enumerate([(member, impostor), (impostor, member)], 1):
        tokens = giver.generate(history(first)).tokens
        refused = taker.generate(moved(first, giver.server))
        assert (refused.cached_tokens, refused.tokens) == (0, tokens)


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
