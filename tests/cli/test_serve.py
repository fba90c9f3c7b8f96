"""`reprise serve` as a supervisor."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from support.certificates import Authority
from support.client import Reply
from support.http_client import fetch
from support.programs import DEADLINE, freeze, run, wait_until
from support.protos import admin
from support.protos import worker as pb
from support.tenants import write_tenants
from support.worker_peer import Peer

REQUEST = {"text": "Hello", "ignore_eos": True, "sampling": {"seed": 1}}


def children(server):
    """The arguments of each child, by process id."""
    pid = server.process.pid
    ids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return {int(id): Path(f"/proc/{id}/cmdline").read_text().split("\0") for id in ids}


def named(server, name):
    return [pid for pid, command in children(server).items() if command[0].endswith(name)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def ready_workers(server):
    try:
        workers = server.client().workers()
    except grpc.RpcError:
        return []
    return [worker.address for worker in workers if worker.state == admin.WORKER_STATE_READY]


def answer(server):
    try:
        return server.client().generate(**REQUEST, max_tokens=8, timeout=5)
    except grpc.RpcError:
        return None


def test_each_child_gets_its_own_flags_and_share(launch, tiny_model, tmp_path):
    flags = ["--workers=2", "--chunk-tokens=32", "--routing=round-robin", f"--kv-dump={tmp_path}"]
    server = launch.serve(tiny_model, *flags, "--threads=0")
    assert len(ready_workers(server)) == 2
    commands = children(server)
    (scheduler,) = (commands[pid] for pid in named(server, "reprise-scheduler"))
    assert "--routing=round-robin" in scheduler
    assert "--chunk-tokens=32" not in scheduler
    for index, pid in enumerate(named(server, "reprise-worker")):
        flags = dict(flag.split("=", 1) for flag in commands[pid][1:-1])
        assert flags["--chunk-tokens"] == "32"
        assert flags["--memory-fraction"] == "0.5"
        assert flags["--kv-dump"] == f"{tmp_path}/worker-{index}"
        assert 1 <= int(flags["--threads"]) <= max(1, os.cpu_count() // 2)


@pytest.mark.parametrize("name", ["reprise-worker", "reprise-scheduler"])
def test_a_child_that_dies_comes_back_on_its_port(launch, tiny_model, name):
    server = launch.serve(tiny_model)
    before = server.client().generate(**REQUEST, max_tokens=8)
    (victim,) = named(server, name)
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: "restarting a child" in server.log, "the death is noticed")

    after = wait_until(lambda: answer(server), "the service answers again")
    assert (after.digest, after.finish.worker) == (before.digest, before.finish.worker)
    assert named(server, name) != [victim]


def test_a_frozen_child_is_replaced_but_none_that_loads_or_was_paused_with_all(
    launch, tiny_model, tmp_path, request
):
    # The four services are waited for together, because each takes 11 seconds.
    # A lease makes one worker wait 45 seconds to open a file, as on a slow disk.
    model = shutil.copytree(tiny_model, tmp_path / "model")
    leased = os.open(model / "tokenizer.json", os.O_RDONLY)
    request.addfinalizer(lambda: os.close(leased))
    fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # Its usual signal would end the test.
    fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    loading = launch.serve(model, "--worker-timeout=1s", wait=False)
    wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "it waits")
    *frozen, paused = (launch.serve(tiny_model, "--worker-timeout=1s") for _ in range(3))
    before = wait_until(lambda: answer(paused), "it answers")
    spared = list(children(paused))
    victims = [*named(frozen[0], "reprise-worker"), *named(frozen[1], "reprise-scheduler")]
    for pid in [paused.process.pid, *spared, *victims]:
        os.kill(pid, signal.SIGSTOP)

    wait_until(lambda: not any(map(is_running, victims)), "they are killed", deadline=60)
    for server in frozen:
        after = wait_until(lambda server=server: answer(server), "the service answers again")
        assert after.digest == before.digest
        assert server.log.count("restarting a child") == 1

    paused.process.send_signal(signal.SIGCONT)
    time.sleep(2)  # It wakes first, and finds that nobody has answered for long.
    for pid in spared:
        os.kill(pid, signal.SIGCONT)
    assert wait_until(lambda: answer(paused), "it answers again").digest == before.digest
    assert list(children(paused)) == spared
    assert loading.process.poll() is None
    assert len(named(loading, "reprise-worker")) == 1


def listening_ports(pid):
    sockets = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = (path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*"))
    rows = [line.split() for table in tables for line in table]
    ours = (row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return {int(row[1].rpartition(":")[2], 16) for row in ours}


def test_a_stranger_gets_nothing_from_a_workers_port(launch, tiny_model, tmp_path):
    server = launch.serve(tiny_model, write_tenants(tmp_path / "t", a={}))
    address = server.client("a-key").generate(**REQUEST, max_tokens=2).finish.worker
    port = int(address.rpartition(":")[2])
    assert listening_ports(*named(server, "reprise-worker")) == {port}

    with pytest.raises(grpc.RpcError):
        Peer(SimpleNamespace(address=address)).stub.Drain(pb.DrainRequest(), timeout=DEADLINE)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    for identity in (None, Authority(tmp_path).issue("stranger")):
        if identity:
            context.load_cert_chain(*identity)
        # A worker speaks first to a client that it accepts.
        with (
            contextlib.suppress(ssl.SSLError, ConnectionError),
            context.wrap_socket(socket.create_connection(("127.0.0.1", port), DEADLINE)) as secure,
        ):
            assert secure.recv(1) == b""
    assert server.client("a-key").generate(**REQUEST, max_tokens=2).finish.worker == address


def test_a_stranger_who_takes_a_dead_workers_port_is_not_trusted(launch, tiny_model):
    server = launch.serve(tiny_model)
    (address,) = ready_workers(server)
    (victim,) = named(server, "reprise-worker")
    freeze(server.process.pid)  # Or it would take the port again first.
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not ready_workers(server), "the worker is missed")
    wait_until(lambda: len(os.listdir(f"/proc/{victim}/task")) == 1, "its port is free")
    impostor = launch.worker(tiny_model, f"--grpc-port={address.rpartition(':')[2]}")

    def verdict():
        (worker,) = server.client().workers()
        return worker.state == admin.WORKER_STATE_READY or "handshake" in worker.error.lower()

    wait_until(verdict, "the scheduler has tried it")
    assert ready_workers(server) == []
    assert impostor.process.poll() is None


def test_workers_of_one_service_still_fetch_from_each_other(launch, tiny_model):
    server = launch.serve(tiny_model, "--workers=2", "--metrics-port=0")
    client, prompt = server.client(), {"tokens": {"ids": [7] * 2000}, "max_tokens": 1}
    first = client.generate(**prompt).finish
    client.admin.DrainWorker(admin.DrainWorkerRequest(worker=first.worker), timeout=DEADLINE)
    second = client.generate(**prompt).finish
    assert second.worker != first.worker
    assert second.cached_tokens > 0


def test_the_metrics_port_has_every_childs_series(launch, tiny_model, tmp_path):
    flags = ["--workers=2", "--routing=round-robin", write_tenants(tmp_path / "t", a={})]
    server = launch.serve(tiny_model, *flags, "--metrics-port=0")
    for _ in range(2):
        server.client("a-key").generate(**REQUEST, max_tokens=8)
    page = SimpleNamespace(http_port=server.metrics_port)
    text = fetch(page, "/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert (
        'reprise_scheduler_completion_tokens_total{model="tiny",tenant="a"} 16' in text.splitlines()
    )
    for index in (0, 1):
        assert f'reprise_worker_prompt_tokens_total{{worker="{index}"}} ' in text
        assert f'reprise_worker_requests_total{{worker="{index}",code="OK"}} 1' in text
    assert fetch(page, "/readyz").status == 200
    ports = [listening_ports(pid) for pid in children(server)]
    assert sorted(map(len, ports)) == [1, 1, 2]

    freeze(named(server, "reprise-worker")[0])
    text = fetch(page, "/metrics").text
    assert ('worker="0"' in text, 'worker="1"' in text) == (False, True)


def test_what_it_writes_is_for_its_user_alone(launch, tiny_model, tmp_path):
    folders = [f"--kv-dir={tmp_path}/kv/cache", f"--kv-dump={tmp_path}/dump"]
    server = launch.serve(tiny_model, *folders)
    server.client().generate(**REQUEST, max_tokens=200, conversation_id="c")
    assert server.stop() == 0
    written = list(tmp_path.rglob("*"))
    written = [path for path in written if path.relative_to(tmp_path).parts[0] in ("kv", "dump")]
    assert sum(path.is_file() for path in written) > 3
    assert [path for path in written if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_open_requests_finish(launch, tiny_model, how):
    server = launch.serve(tiny_model)
    pids = list(children(server))
    stream = server.client().stream(**REQUEST, max_tokens=2000)
    start = next(stream)
    os.killpg(server.process.pid, how)  # As a terminal does.
    assert Reply.collect([start, *stream]).finish.completion_tokens == 2000
    assert server.process.wait(DEADLINE) == 0
    assert not any(map(is_running, pids))


def test_a_second_signal_does_not_wait(launch, tiny_model):
    server = launch.serve(tiny_model, "--drain-timeout=1h", "--worker-timeout=1h")
    pids = list(children(server))
    stream = server.client().stream(**REQUEST, max_tokens=4000)
    next(stream)
    freeze(named(server, "reprise-worker")[0])
    server.process.terminate()
    wait_until(lambda: "a second signal" in server.log, "it has begun to stop")
    assert server.stop() == 0
    assert not any(map(is_running, pids))


def test_no_child_outlives_a_killed_supervisor(launch, tiny_model):
    server = launch.serve(tiny_model, "--workers=2")
    pids = list(children(server))
    assert len(pids) == 3
    server.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "the children are gone")


def test_a_bad_model_fails_with_the_workers_message(launch, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    os.truncate(model / "model.safetensors", 50_000)
    server = launch.serve(model, "--workers=2", wait=False)
    assert server.process.wait(DEADLINE) == 1
    assert "model.safetensors" in server.log
    assert "before it was ready" in server.log


def test_a_port_in_use_fails_by_number(launch, tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = launch.serve(tiny_model, f"--grpc-port={port}", wait=False)
        assert server.process.wait(DEADLINE) == 1
    assert str(port) in server.log
    assert "the scheduler exited" in server.log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--model"),
        (["--model=m", "--workers=0"], "--workers is 0"),
        (["--model=m", "--chunk-tokens=5"], "--chunk-tokens is 5"),
        (["--model=m", "--host=0.0.0.0"], "--tenants"),
        (["--model=m", "--prefix-cach"], "did you mean --prefix-cache?"),
    ],
)
def test_a_mistake_in_the_flags_starts_nothing(flags, message):
    result = run("reprise", "serve", *flags)
    assert result.returncode == 2
    assert message in result.stderr
