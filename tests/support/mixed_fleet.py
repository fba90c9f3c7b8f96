"""What the tests of a rolling upgrade share. A version is "old" or "new"."""

import contextlib

import pytest
from support.programs import reserved_port, wait_until
from support.protos import admin

VERSIONS = ("old", "new")
behind_each_scheduler = pytest.mark.parametrize(
    "scheduler_version", VERSIONS, ids=lambda version: f"{version}-scheduler"
)
in_each_direction = pytest.mark.parametrize(
    ("source", "target"), [VERSIONS, VERSIONS[::-1]], ids=["old-to-new", "new-to-old"]
)


def contents(reply):
    """What one fingerprint promises to keep the same."""
    logprobs = [entry.logprob for delta in reply.deltas for entry in delta.logprobs]
    return reply.start.fingerprint, reply.digest, reply.token_ids, reply.text, logprobs


def await_ready(client, workers):
    """Until these, and no others, take requests."""
    addresses = {worker.address for worker in workers}
    wait_until(
        lambda: addresses
        == {w.address for w in client.workers() if w.state == admin.WORKER_STATE_READY},
        f"the ready workers are {addresses}",
    )


class Seat:
    """An address and a store, which workers of either version take in turn, as in a StatefulSet."""

    def __init__(self, versions, model, store, port):
        self._versions, self._model, self._port = versions, model, port
        self.store, self.address = store, f"127.0.0.1:{port}"
        self.worker = None

    def start(self, version):
        flags = ["--threads=1", f"--kv-dir={self.store}", f"--grpc-port={self._port}"]
        self.worker = self._versions[version].worker(self._model, *flags)

    def stop(self):
        assert self.worker.stop() == 0


@contextlib.contextmanager
def seated(versions, model, folder, *first_versions):
    """A Seat for each of `first_versions`, in which a worker of that version is ready."""
    with contextlib.ExitStack() as stack:
        seats = []
        for index, version in enumerate(first_versions):
            port = stack.enter_context(reserved_port())
            seats.append(Seat(versions, model, folder / f"store-{index}", port))
            seats[-1].start(version)
        yield seats
