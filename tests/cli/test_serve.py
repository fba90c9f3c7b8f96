"""`reprise serve` as a supervisor."""

import os
import shutil
import signal
import socket
from pathlib import Path

import grpc
import pytest
from support.client import Reply
from support.programs import DEADLINE, run, wait_until
from support.protos import admin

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

    def answer():
        try:
            return server.client().generate(**REQUEST, max_tokens=8)
        except grpc.RpcError:
            return None

    after = wait_until(answer, "the service answers again")
    assert (after.digest, after.finish.worker) == (before.digest, before.finish.worker)
    assert named(server, name) != [victim]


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
    os.kill(named(server, "reprise-worker")[0], signal.SIGSTOP)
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


def test_a_store_that_is_left_without_a_worker_is_named(launch, tiny_model, tmp_path):
    for index in (0, 2):
        (tmp_path / f"worker-{index}").mkdir()
    log = launch.serve(tiny_model, f"--kv-dir={tmp_path}").log
    (warning,) = (line for line in log.splitlines() if "no worker has this store" in line)
    assert "worker-2" in warning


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
