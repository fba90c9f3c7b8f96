"""What is removed from --kv-dir stays removed, and nothing else is."""

import array
import contextlib
import os
import re
import resource

import grpc
import pytest
from support.floods import idle_connections
from support.http_client import COMPLETIONS, fetch
from support.programs import DEADLINE, reserved_port, wait_until
from support.protos import admin, inference
from support.rpc_errors import fails_with
from support.small_disk import SmallDisk
from support.stored_chunks import chunk_files
from support.tenants import write_tenants
from support.worker_peer import Peer, request

CHUNKS = 5  # Of each turn.


@pytest.fixture
def tenants(tmp_path):
    return write_tenants(tmp_path / "tenants", root={"admin": True}, a={}, b={})


def turn(server, tenant, number, **fields):
    ids = [3 + number, *range(3, 3 + CHUNKS * 64)]
    return server.client(f"{tenant}-key").generate(
        tokens={"ids": ids}, max_tokens=1, conversation_id=f"chat-{number}", **fields
    )


def call(server, key, service, method, message):
    client = server.client(f"{key}-key")
    stub = getattr(getattr(client, service), method)
    return stub(message, metadata=client.metadata, timeout=DEADLINE)


def purge(server, tenant):
    return call(server, "root", "admin", "PurgeTenant", admin.PurgeTenantRequest(tenant=tenant))


def delete(server, tenant, number):
    message = inference.DeleteConversationRequest(conversation_id=f"chat-{number}")
    call(server, tenant, "inference", "DeleteConversation", message)


def record_of(server, tenant, number):
    message = inference.GetConversationRequest(conversation_id=f"chat-{number}")
    return call(server, tenant, "inference", "GetConversation", message)


def has_record(server, tenant, number):
    try:
        return record_of(server, tenant, number).tokens > 0
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.NOT_FOUND
        return False


@contextlib.contextmanager
def failing_writes(worker):
    limits = resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, limits)


def refusal_of(server):
    assert server.process.wait(DEADLINE) == 1
    return server.log


def await_ready(server, count):
    def ready():
        return [w.state for w in server.client("root-key").workers()].count(
            admin.WORKER_STATE_READY
        )

    wait_until(lambda: ready() == count, f"{count} workers are ready")


def fill_two_stores(launch, model, flags):
    server = launch.serve(model, *flags, "--workers=2", "--routing=round-robin")
    for tenant in "ab":
        assert len({turn(server, tenant, number).finish.worker for number in range(2)}) == 2
    assert server.stop() == 0


@pytest.mark.parametrize("mode", [0o700, 0o777], ids=["private", "open-to-all"])
def test_a_purge_covers_the_stores_of_workers_that_serve_no_longer_has(
    launch, tiny_model, tmp_path, tenants, mode
):
    folder = tmp_path / "kv"
    fill_two_stores(launch, tiny_model, [tenants, f"--kv-dir={folder}"])
    for path in [folder, *folder.iterdir()]:
        path.chmod(mode)
    server = launch.serve(tiny_model, tenants, f"--kv-dir={folder}")
    purged = purge(server, "a")
    assert not chunk_files(folder, "a")
    assert (purged.chunks, purged.conversations) == (2 * CHUNKS, 2)
    for number in range(2):
        assert has_record(server, "b", number)
        assert turn(server, "b", number).start.cached_tokens == CHUNKS * 64


def test_the_ttl_covers_them_too_and_a_lone_workers_store(launch, tiny_model, tmp_path, tenants):
    folder = tmp_path / "kv"
    worker = launch.worker(tiny_model, f"--kv-dir={folder}")
    turn(launch.scheduler([worker], tenants), "a", 9)
    assert worker.stop() == 0
    fill_two_stores(launch, tiny_model, [tenants, f"--kv-dir={folder}"])
    assert len(list(folder.rglob("*.kv"))) == 5 * CHUNKS
    launch.serve(tiny_model, tenants, f"--kv-dir={folder}", "--kv-ttl=1s")
    wait_until(
        lambda: not any(n.endswith(".kv") for *_, ns in os.walk(folder) for n in ns),
        "no chunk is left",
        deadline=60,
    )


def test_a_lone_worker_refuses_the_stores_of_serve_until_it_is_given_them(
    launch, tiny_model, tmp_path, tenants
):
    folder = tmp_path / "kv"
    fill_two_stores(launch, tiny_model, [tenants, f"--kv-dir={folder}"])
    before = set(folder.rglob("*"))
    refusal = refusal_of(launch.worker(tiny_model, f"--kv-dir={folder}", wait=False))
    assert f"{folder}/worker-" in refusal and "adopted-N" in refusal
    assert set(folder.rglob("*")) == before

    for number in range(2):
        (folder / f"worker-{number}").rename(folder / f"adopted-{number}")
    scheduler = launch.scheduler([launch.worker(tiny_model, f"--kv-dir={folder}")], tenants)
    assert purge(scheduler, "a").chunks == 2 * CHUNKS
    assert not chunk_files(folder, "a") and len(chunk_files(folder, "b")) == 2 * CHUNKS


def test_serve_moves_no_store_if_a_spare_one_is_a_link(launch, tiny_model, tmp_path, tenants):
    folder = tmp_path / "kv"
    flags = [tenants, f"--kv-dir={folder}"]
    (tmp_path / "disk2").mkdir()
    (folder / "worker-2").mkdir(parents=True)
    (folder / "worker-1").symlink_to("../disk2")
    before = set(folder.rglob("*"))
    refusal = refusal_of(launch.serve(tiny_model, *flags, wait=False))
    assert f"{folder}/worker-1" in refusal and "symbolic link" in refusal
    assert set(folder.rglob("*")) == before

    fill_two_stores(launch, tiny_model, flags)
    assert len(chunk_files(tmp_path / "disk2", "a")) == CHUNKS


def test_serve_moves_no_store_to_another_file_system(launch, tiny_model, tmp_path):
    with contextlib.closing(SmallDisk(tmp_path / "disk", megabytes=1)) as disk:
        if not disk.path:
            pytest.skip("this system allows no mount namespace")
        folder = tmp_path / "kv"
        for number in (1, 2, 3):
            (folder / f"worker-{number}").mkdir(parents=True)
        (folder / "worker-0").symlink_to(disk.path)
        before = set(folder.rglob("*"))
        server = launch.serve(tiny_model, f"--kv-dir={folder}", "--workers=2", wait=False)
        refusal = refusal_of(server)
        assert f"{folder}/worker-2" in refusal and "another file system" in refusal
        assert set(folder.rglob("*")) == before


class TwoStores:
    """Two workers with a turn of each of two tenants. The second can be stopped and started."""

    def __init__(self, launch, model, folder, tenants, port):
        self._launch, self._model, self._tenants, self._port = launch, model, tenants, port
        self.folders = [folder / "first", folder / "second"]
        self.first = launch.worker(model, f"--kv-dir={self.folders[0]}")
        self.start_second()
        self.start_scheduler([self.first, self.second], "--routing=round-robin")
        for tenant in "ab":
            for number in range(2):
                if turn(self.scheduler, tenant, number).finish.worker == self.second.address:
                    self.on_second = number

    def start_second(self, *more):
        flags = [f"--kv-dir={self.folders[1]}", f"--grpc-port={self._port}", *more]
        self.second = self._launch.worker(self._model, *flags)

    def stop_second(self):
        assert self.second.stop() == 0
        await_ready(self.scheduler, 1)

    def start_scheduler(self, workers, *flags):
        self.scheduler = self._launch.scheduler(workers, self._tenants, *flags)


@pytest.fixture
def stores(launch, tiny_model, tmp_path, tenants):
    with reserved_port() as port:
        yield TwoStores(launch, tiny_model, tmp_path, tenants, port)


def test_a_purge_reaches_a_worker_before_it_serves_again(stores):
    stores.stop_second()
    assert list(purge(stores.scheduler, "a").unreached_workers) == [stores.second.address]
    stores.start_second()
    await_ready(stores.scheduler, 2)
    assert not chunk_files(stores.folders[1], "a")
    assert not has_record(stores.scheduler, "a", stores.on_second)
    assert has_record(stores.scheduler, "b", stores.on_second)


def test_a_purge_outlasts_every_process_and_is_carried_out_once(stores, launch, tiny_model):
    stores.stop_second()
    stores.scheduler.kill()
    stores.start_scheduler([stores.first])
    assert not purge(stores.scheduler, "a").unreached_workers
    stores.scheduler.kill()
    stores.first.kill()

    stores.first = launch.worker(tiny_model, f"--kv-dir={stores.folders[0]}")
    stores.start_second()
    stores.start_scheduler([stores.first, stores.second], "--routing=round-robin")
    assert not chunk_files(stores.folders[1], "a")
    assert len(chunk_files(stores.folders[1], "b")) == CHUNKS

    for number in range(2):
        turn(stores.scheduler, "a", number)
    stores.stop_second()
    stores.start_second()
    await_ready(stores.scheduler, 2)
    assert len(chunk_files(stores.folders[1], "a")) == CHUNKS


def test_a_conversation_that_is_deleted_while_its_worker_is_down_stays_deleted(stores):
    stores.stop_second()
    with fails_with("UNAVAILABLE", stores.second.address):
        delete(stores.scheduler, "a", stores.on_second)
    stores.start_second()
    await_ready(stores.scheduler, 2)
    assert not has_record(stores.scheduler, "a", stores.on_second)
    assert has_record(stores.scheduler, "b", stores.on_second)
    wait_until(
        lambda: (stores.folders[1] / "records").read_bytes().count(b"achat-") != 1,
        "the worker has logged the deletion",
    )


def test_a_deletion_is_on_the_disk_when_it_is_answered(stores):
    with failing_writes(stores.second), fails_with("UNAVAILABLE", stores.second.address):
        delete(stores.scheduler, "a", stores.on_second)
    delete(stores.scheduler, "b", stores.on_second)
    stores.second.kill()
    stores.start_second()
    stores.start_scheduler([stores.first, stores.second])
    for tenant in "ab":
        assert not has_record(stores.scheduler, tenant, stores.on_second)


def test_a_failed_purge_is_finished_later_and_spares_what_came_after_it(
    launch, tiny_model, tmp_path, tenants
):
    folder = tmp_path / "kv"
    worker = launch.worker(tiny_model, f"--kv-dir={folder}")
    scheduler = launch.scheduler([worker], tenants)
    turn(scheduler, "a", 0)
    wait_until(lambda: b"chat-0" in (folder / "records").read_bytes(), "the turn is logged")
    with failing_writes(worker):
        assert list(purge(scheduler, "a").unreached_workers) == [worker.address]
        turn(scheduler, "a", 1)
    wait_until((folder / "purges").exists, "the purge has been tried again")
    assert b"chat-0" not in (folder / "records").read_bytes()
    assert has_record(scheduler, "a", 1)
    assert turn(scheduler, "a", 1).start.cached_tokens == CHUNKS * 64
    assert turn(scheduler, "a", 0).start.cached_tokens == 0


def test_a_damaged_record_costs_no_other_and_revives_none(launch, tiny_model, tmp_path, tenants):
    flags = [tenants, f"--kv-dir={tmp_path / 'kv'}"]
    server = launch.serve(tiny_model, *flags)
    for number in range(4):
        turn(server, "a", number)
    delete(server, "a", 0)
    assert server.stop() == 0
    log = tmp_path / "kv/worker-0/records"
    log.write_bytes(log.read_bytes().replace(b"chat-1", b"chat-?"))
    server = launch.serve(tiny_model, *flags)
    assert [has_record(server, "a", number) for number in range(4)] == [False, False, True, True]


@pytest.mark.parametrize("log_names_its_fingerprint", [True, False])
def test_a_conversation_keeps_its_fingerprint_when_its_store_gets_another(
    stores, log_names_its_fingerprint
):
    number = stores.on_second
    old = record_of(stores.scheduler, "a", number).fingerprint
    stores.stop_second()
    if not log_names_its_fingerprint:
        log = stores.folders[1] / "records"
        whole = log.read_bytes()
        log.write_bytes(whole[:24] + whole[whole.index(b"achat-") - 32 :])
    stores.start_second("--slices=2")
    await_ready(stores.scheduler, 2)
    earlier = stores.scheduler
    stores.start_scheduler([stores.first, stores.second])
    for scheduler, tenant in [(earlier, "a"), (stores.scheduler, "b")]:
        assert len({worker.fingerprint for worker in scheduler.client("root-key").workers()}) == 2
        assert record_of(scheduler, tenant, number).fingerprint == old
        assert turn(scheduler, tenant, number).start.fingerprint == old


def test_records_of_another_fingerprint_are_deleted_purged_and_expired(
    launch, tiny_model, tmp_path, tenants
):
    flags = [tenants, f"--kv-dir={tmp_path / 'kv'}"]
    log = tmp_path / "kv/worker-0/records"
    server = launch.serve(tiny_model, *flags)
    for number, tenant in enumerate("abb"):
        turn(server, tenant, number)
    assert server.stop() == 0

    server = launch.serve(tiny_model, *flags, "--slices=2")
    delete(server, "b", 1)
    assert not has_record(server, "b", 1)
    assert purge(server, "a").conversations == 1
    assert server.stop() == 0
    assert re.findall(rb"chat-\d", log.read_bytes()) == [b"chat-2"]
    launch.serve(tiny_model, *flags, "--slices=2", "--kv-ttl=1s")
    wait_until(lambda: b"chat-2" not in log.read_bytes(), "the record has expired")


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_request_that_asks_to_stay_in_memory_reaches_no_disk(
    launch, tiny_model, tmp_path, protocol
):
    folder = tmp_path / "disk"
    server = launch.serve(tiny_model, f"--kv-dir={folder / 'kv'}", f"--kv-dump={folder / 'dump'}")
    ids = list(range(3, 300))
    fields = {"max_tokens": 1, "conversation_id": "secret", "prompt_cache_retention": "in_memory"}
    for cached in (0, 256):
        if protocol == "http":
            usage = fetch(server, COMPLETIONS, fields | {"prompt": ids}).json["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] == cached
        else:
            reply = server.client().generate(tokens={"ids": ids}, **fields)
            assert reply.start.cached_tokens == cached
    server.client().generate(tokens={"ids": [9] * 100}, max_tokens=1, conversation_id="public")
    assert server.stop() == 0

    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"public" in stored and array.array("i", [9] * 64).tobytes() in stored
    assert b"secret" not in stored and array.array("i", ids[:64]).tobytes() not in stored
    assert len(list(folder.rglob("*.tsv"))) == 1


def test_a_retention_that_is_not_understood_is_refused(launch, tiny_model):
    with fails_with("INVALID_ARGUMENT", "prompt_cache_retention", "in_memory"):
        launch.serve(tiny_model).client().generate(text="Hi", prompt_cache_retention="ram")


def test_a_worker_without_descriptors_keeps_its_chunks(launch, tiny_model, tmp_path):
    flags = [f"--kv-dir={tmp_path}", "--metrics-port=0"]
    prompts = [request(CHUNKS * 64 + 1, first=first, max_tokens=1) for first in range(4)]
    before = Peer(launch.worker(tiny_model, *flags))
    for prompt in prompts:
        before.generate(prompt)
    assert before.server.stop() == 0

    peer = Peer(launch.worker(tiny_model, *flags))
    peer.health()  # Connects while it can.
    pid = peer.server.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    assert [peer.generate(prompt).cached_tokens for prompt in prompts] == [0] * 4
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert peer.server.stop() == 0
    assert len(list(tmp_path.glob("*.kv"))) == 4 * CHUNKS


def test_idle_connections_cost_a_worker_no_chunk(launch, tiny_model, tmp_path):
    prompt = request(CHUNKS * 64 + 1, max_tokens=1)
    before = Peer(launch.worker(tiny_model, f"--kv-dir={tmp_path}"))
    before.generate(prompt)
    assert before.server.stop() == 0

    peer = Peer(launch.worker(tiny_model, f"--kv-dir={tmp_path}", descriptors=256))
    peer.generate(request(5))
    with idle_connections(peer.server.grpc_port, 300):
        assert peer.generate(prompt).cached_tokens == CHUNKS * 64
    assert len(list(tmp_path.glob("*.kv"))) == CHUNKS


def test_a_disk_that_stays_full_does_not_drain_the_store(launch, tiny_model, tmp_path):
    with contextlib.closing(SmallDisk(tmp_path / "disk", megabytes=16)) as disk:
        if not disk.path:
            pytest.skip("this system allows no mount namespace")
        folder = disk.path / "kv"
        peer = Peer(launch.worker(tiny_model, f"--kv-dir={folder}", "--metrics-port=0"))
        for first in range(8):
            peer.generate(request(CHUNKS * 64 + 1, first, 1, conversation_id=f"chat-{first}"))
        wait_until(lambda: len(list(folder.glob("*.kv"))) == 8 * CHUNKS, "all are stored")

        # With a second name, as in a snapshot, a file gives no room back when it is removed.
        for file in list(folder.glob("*.kv")):
            os.link(file, disk.path / file.name)
        disk.fill()
        for first in range(8, 68):
            peer.generate(request(65, first, 1))
        assert peer.server.stop() == 0
        assert len(list(folder.glob("*.kv"))) >= 8 * CHUNKS - 16
        assert (folder / "records").read_bytes().count(b"chat-") == 8


@pytest.mark.parametrize("other", ["--chunk-tokens=32", "--slices=2"])
def test_records_outlast_a_start_with_other_settings(launch, tiny_model, tmp_path, tenants, other):
    flags = [tenants, f"--kv-dir={tmp_path / 'kv'}"]
    first = launch.serve(tiny_model, *flags)
    turn(first, "a", 0)
    assert first.stop() == 0
    for more in ([other], []):
        server = launch.serve(tiny_model, *flags, *more)
        assert has_record(server, "a", 0)
        assert server.stop() == 0
