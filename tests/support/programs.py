"""Where the built programs are, and how to wait for them."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("REPRISE_BUILD_DIR", ROOT / "build")).resolve()

# Generous, because tests share a busy machine. Only a failing test waits this long.
DEADLINE = 240


def program(name, build=BUILD):
    """The path of a program for users or for tests."""
    for folder in ("bin", "test-bin"):
        if (build / folder / name).exists():
            return build / folder / name
    raise FileNotFoundError(f"{name} is not built under {build}")


def run(name, *arguments, stdin="", env=None):
    """Runs a program to its end and captures its output. `env` adds to the environment."""
    return subprocess.run(
        [program(name), *map(str, arguments)],
        input=stdin,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )


def wait_until(condition, what, deadline=DEADLINE):
    """Polls `condition` and returns its first true value."""
    end = time.monotonic() + deadline
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value


def free_port():
    """For an address that must be known before its server starts. Otherwise prefer port 0."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextlib.contextmanager
def reserved_port():
    """A port on which servers may listen in turn. The system gives it to nobody between them."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def freeze(pid):
    """Stops a process. The signal alone returns while its threads may still answer."""

    def is_stopped(thread):
        try:
            return (thread / "stat").read_text().rpartition(")")[2].split()[0] in "TZX"
        except (FileNotFoundError, ProcessLookupError):  # The thread has ended.
            return True

    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(map(is_stopped, Path(f"/proc/{pid}/task").iterdir())), "it is frozen")
