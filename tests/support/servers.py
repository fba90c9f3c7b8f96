"""Real server processes on free loopback ports."""

import contextlib
import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from support.client import Client
from support.programs import BUILD, DEADLINE, program

_SECONDS_TO_EXIT = 5


class Server:
    """A program that takes --ready-fd. It leads a process group, which `kill` ends."""

    def __init__(self, command, log_path, env=None):
        self.log_path = log_path
        self.grpc_port = self.http_port = None
        self._ready, writer = os.pipe()
        with open(log_path, "w") as log:
            self.process = subprocess.Popen(
                [*map(str, command), f"--ready-fd={writer}"],
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                process_group=0,
            )
        os.close(writer)

    def wait_ready(self):
        readable, _, _ = select.select([self._ready], [], [], DEADLINE)
        line = os.read(self._ready, 200).decode() if readable else ""
        ports = re.fullmatch(r"ready grpc-port=(\d+) http-port=(\d+)\n", line)
        assert ports, f"{self.process.args} did not become ready:\n{self.log}"
        self.grpc_port, self.http_port = map(int, ports.groups())
        return self

    @property
    def address(self):
        return f"127.0.0.1:{self.grpc_port}"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def metrics_port(self):
        return int(re.search(r'"metrics_port": ?(\d+)', self.log)[1])

    @property
    def log(self):
        """Its standard output and error so far."""
        return self.log_path.read_text(errors="replace")

    def resident_bytes(self, peak=False):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) << 10

    def open_descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_seconds(self):
        """What all its threads have used so far."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) == 0
        return time.clock_gettime(clock.value)

    def share_of_a_core(self, seconds=2):
        """What it uses over the next `seconds`."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    @contextlib.contextmanager
    def frozen_thread(self, name):
        """Stops one of its threads, as a debugger would."""
        seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        (thread,) = (int(task.name) for task in tasks if (task / "comm").read_text() == f"{name}\n")
        ptrace = ctypes.CDLL(None).ptrace
        assert ptrace(seize, thread, None, None) == ptrace(interrupt, thread, None, None) == 0
        os.waitpid(thread, any_thread)
        try:
            yield
        finally:
            ptrace(detach, thread, None, None)

    def client(self, key=None, options=()):
        return Client(self.address, key, options)

    def stop(self, how=signal.SIGTERM):
        """Signals the process alone, and returns its exit status."""
        self.process.send_signal(how)
        return self.process.wait(DEADLINE)

    def kill(self):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self):
        # Leaks are reported only at an orderly exit, which a stream left open can put off.
        if os.environ.get("REPRISE_CHECK_LEAKS"):
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_SECONDS_TO_EXIT)
        self.kill()
        os.close(self._ready)


class Launcher:
    """Starts servers, and kills those that remain when it is closed.

    Flags come after the defaults here, so they override them. With `wait=False` a server is
    returned before it is ready. `descriptors` is its limit on them, both soft and hard.
    """

    def __init__(self, log_folder: Path, build: Path = BUILD):
        self._build = build
        self._log_folder = log_folder
        self.servers = []

    def start(self, *command, wait=True, env=None, descriptors=None):
        if descriptors:
            command = ["prlimit", f"--nofile={descriptors}", *command]
        server = Server(command, self._log_folder / f"server-{len(self.servers)}.log", env)
        self.servers.append(server)
        return server.wait_ready() if wait else server

    def worker(self, model, *flags, **options):
        command = [self._program("reprise-worker"), "--grpc-port=0", *_small_worker(model)]
        return self.start(*command, *flags, **options)

    def scheduler(self, workers, *flags, **options):
        """`workers` are Servers or addresses. It is ready when all of them can serve."""
        addresses = [getattr(worker, "address", worker) for worker in workers]
        command = [self._program("reprise-scheduler"), *_FREE_PORTS]
        command += [f"--worker-addresses={','.join(addresses)}", f"--await-workers={len(workers)}"]
        return self.start(*command, *flags, **options)

    def serve(self, model, *flags, **options):
        command = [self._program("reprise"), "serve", *_FREE_PORTS, *_small_worker(model)]
        return self.start(*command, *flags, **options)

    def close(self):
        for server in reversed(self.servers):
            server.close()
            # Shown if a test failed.
            print(f"--- {server.process.args}\n{server.log[-4000:]}", file=sys.stderr)

    def _program(self, name):
        return program(name, self._build)


_FREE_PORTS = ["--grpc-port=0", "--http-port=0"]


def _small_worker(model):
    return [f"--model={model}", "--device=cpu", "--threads=2", "--kv-cache-tokens=16384"]
