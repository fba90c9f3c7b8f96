"""Who may join a worker whose ranks are processes, and how long the others wait for one."""

import contextlib
import hashlib
import json
import os
import select
import socket
import socketserver
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.certificates import Authority
from support.programs import DEADLINE, program, reserved_port, wait_until

PROMPT = [7, 301, 302, 303, 304, 305] * 50


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


def tls_flags(signer, name, trusted=None):
    certificate, key = signer.issue(name)
    flags = [f"--worker-tls-cert={certificate}", f"--worker-tls-key={key}"]
    return [*flags, f"--worker-tls-ca={(trusted or signer).path}"]


def start_rank(launch, model, port, rank, *flags, prefix=(), **options):
    command = [*prefix, program("reprise-worker"), f"--model={model}", "--device=cpu"]
    command += ["--threads=1", "--kv-cache-tokens=4096", "--grpc-port=0", "--tp=2"]
    command += [f"--leader=127.0.0.1:{port}", f"--rank={rank}"]
    return launch.start(*command, *flags, wait=False, **options)


def start_leader(launch, model, port, *flags, **options):
    leader = start_rank(launch, model, port, 0, *flags, **options)
    wait_until(lambda: "waiting for the other ranks" in leader.log, "the leader listens")
    return leader


def expect_refusal(follower, complaint):
    with pytest.raises(AssertionError, match="did not become ready"):
        follower.wait_ready()
    assert follower.process.wait(DEADLINE) == 1
    assert complaint in follower.log


@contextlib.contextmanager
def recording_relay(target_port):
    """Yields a port that leads to `target_port`, and the bytes that have passed either way."""
    seen = bytearray()

    def relay(near):
        with near, socket.create_connection(("127.0.0.1", target_port)) as far:
            while True:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    seen.extend(data)
                    (far if end is near else near).sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                relay(self.request)

    with running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        yield port, seen


@contextlib.contextmanager
def running(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("encrypted", [True, False])
def test_tls_hides_the_prompt_and_changes_no_bit(launch, tiny_model, tmp_path, port, encrypted):
    authority = Authority(tmp_path)
    flags = tls_flags(authority, "worker") if encrypted else []
    leader = start_leader(launch, tiny_model, port, *flags)
    request = {"tokens": {"ids": PROMPT}, "max_tokens": 8, "sampling": {"seed": 1}}
    with recording_relay(port) as (relay_port, seen):
        follower = start_rank(launch, tiny_model, relay_port, 1, *flags)
        reply = launch.scheduler([leader.wait_ready()], *flags).client().generate(**request)
        assert (struct.pack("<6i", *PROMPT[:6]) in seen) != encrypted
        assert (leader.stop(), follower.process.wait(DEADLINE)) == (0, 0)
    assert reply.digest == launch.serve(tiny_model).client().generate(**request).digest


def test_a_follower_needs_a_certificate_of_the_authority(launch, tiny_model, tmp_path, port):
    ours, theirs = Authority(tmp_path, "ours"), Authority(tmp_path, "theirs")
    leader = start_leader(launch, tiny_model, port, *tls_flags(ours, "leader"))
    for flags, complaint in [
        (["--allow-unauthenticated"], "shown no certificate"),
        ([f"--worker-tls-ca={ours.path}"], "shown no certificate"),
        (tls_flags(theirs, "stranger", trusted=ours), "unknown ca"),
    ]:
        expect_refusal(start_rank(launch, tiny_model, port, 1, *flags), complaint)
    start_rank(launch, tiny_model, port, 1, *tls_flags(ours, "follower"))
    leader.wait_ready()


@pytest.mark.parametrize("has_tls", [True, False])
def test_a_leader_needs_one_too(launch, tiny_model, tmp_path, port, has_tls):
    ours, theirs = Authority(tmp_path, "ours"), Authority(tmp_path, "theirs")
    flags = tls_flags(theirs, "impostor", trusted=ours) if has_tls else []
    impostor = start_leader(launch, tiny_model, port, *flags)
    follower = start_rank(launch, tiny_model, port, 1, *tls_flags(ours, "follower"))
    expect_refusal(follower, "does not vouch" if has_tls else "which the leader needs too")
    assert "has joined" not in impostor.log


def test_allow_unauthenticated_does_not_waive_an_authority(launch, tiny_model, tmp_path, port):
    flags = tls_flags(Authority(tmp_path), "leader")
    leader = start_leader(launch, tiny_model, port, *flags, "--allow-unauthenticated")
    stranger = start_rank(launch, tiny_model, port, 1, "--allow-unauthenticated")
    expect_refusal(stranger, "shown no certificate")
    start_rank(launch, tiny_model, port, 1, *flags, "--allow-unauthenticated")
    leader.wait_ready()


# It may still read the test's files.
AS_NOBODY = ["setpriv", "--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@needs_root
def test_without_tls_a_follower_must_be_the_leaders_user(launch, tiny_model, port):
    leader = start_leader(launch, tiny_model, port)
    stranger = start_rank(launch, tiny_model, port, 1, "--allow-unauthenticated", prefix=AS_NOBODY)
    expect_refusal(stranger, "another user, 65534")
    start_rank(launch, tiny_model, port, 1)
    leader.wait_ready()


@needs_root
def test_without_tls_a_leader_must_be_the_followers_user(launch, tiny_model, port):
    start_leader(launch, tiny_model, port, "--allow-unauthenticated", prefix=AS_NOBODY)
    expect_refusal(start_rank(launch, tiny_model, port, 1), "not to be trusted")


def test_a_follower_joins_past_strangers_who_say_little_or_nothing(launch, tiny_model, port):
    # Heard in turn for even a tenth of a second each, they would outlast the leader's patience.
    leader = start_leader(launch, tiny_model, port, "--rank-timeout=2s")
    with contextlib.ExitStack() as stack:
        for index in range(500):
            stranger = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stranger.sendall([b"", b"\0"][index % 2])
        start_rank(launch, tiny_model, port, 1)
        leader.wait_ready()


def slow_hub(folder, hurry):
    """Serves `folder` under any name. The weights trickle until `hurry` is set."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            if self.path.startswith("/api/"):
                files = [{"rfilename": path.name} for path in folder.iterdir()]
                body = json.dumps({"sha": "a" * 40, "siblings": files}).encode()
            else:
                body = (folder / self.path.rsplit("/", 1)[1]).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.end_headers()
            if self.command == "HEAD":
                return
            while self.path.endswith(".safetensors") and not hurry.wait(0.2):
                self.wfile.write(body[:64])
                body = body[64:]
            self.wfile.write(body)

        do_HEAD = do_GET

    return running(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def test_ranks_wait_for_one_that_downloads_but_not_for_one_that_is_absent(
    launch, tiny_model, tmp_path
):
    hurry = threading.Event()
    with contextlib.ExitStack() as stack:
        hub = f"http://127.0.0.1:{stack.enter_context(slow_hub(tiny_model, hurry))}"
        ports = [stack.enter_context(reserved_port()) for _ in range(4)]

        def start(group, rank, model=tiny_model):
            env = {"HF_ENDPOINT": hub, "HF_HUB_CACHE": str(tmp_path / str(group))}
            env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
            return start_rank(launch, model, ports[group], rank, "--rank-timeout=1s", env=env)

        downloading = [start(0, 0, "someone/tiny"), start(1, 1, "someone/tiny")]
        waiting = [start(0, 1), start(1, 0)]
        wait_until(lambda: all("waiting for the" in rank.log for rank in waiting), "both wait")
        # These begin to wait later, and have the same patience.
        lonely = [start(2, 0), start(3, 1)]
        assert [rank.process.wait(DEADLINE) for rank in lonely] == [1, 1]
        assert "have not joined" in lonely[0].log and "cannot reach" in lonely[1].log
        assert [rank.process.poll() for rank in downloading + waiting] == [None] * 4
        hurry.set()
        for rank in downloading + waiting:
            rank.wait_ready()
