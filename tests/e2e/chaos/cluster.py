"""A cramped service: three unequal workers and two schedulers, and the ways in which it is harmed.

One worker and one scheduler, the veterans, are never signalled. So there is always a worker that
can serve, and whatever leaks adds up in a process that lives through the whole run.
"""

import collections
import contextlib
import resource
import signal

from e2e.chaos.relay import Relay
from support.adapters import adapters_flag, write_adapter
from support.floods import idle_connections
from support.http_client import fetch
from support.programs import DEADLINE, reserved_port, wait_until
from support.protos import admin
from support.small_disk import SmallDisk
from support.tenants import write_tenants
from support.worker_peer import Mirror, Peer, request

POOL_TOKENS = 448
# Of each worker. The last is too small for many replies, and on another grid.
_CHUNKS = [16, 16, 32]
_POOLS = [POOL_TOKENS, POOL_TOKENS, 160]
_DESCRIPTORS = 256
# With a quota of one, a single request that is never counted out would shut the tenant out.
TENANTS = {f"t{i}": {"weight": 1 + i % 3} for i in range(10)} | {
    "one-open": {"max_concurrent": 1},
    "one-queued": {"max_queued": 1},
}
ADAPTERS = ["first", "second", "third"]
HOSTILE_TENANTS = {"hog": {}, "spendthrift": {"tokens_per_minute": 6000}}

_WORKER_FLAGS = [
    "--threads=1",
    "--max-records=50",
    "--drain-timeout=0",
    "--metrics-port=0",
    "--log-level=warning",
]
_SCHEDULER_FLAGS = [
    "--max-failovers=20",
    "--max-unread-bytes=8192",
    "--max-connection-age=inf",  # Reconnecting is not among the faults that are planted.
    "--prompt-memo-mb=1",
    "--log-level=warning",
]
# What a worker's counters prove.
_WORKER_EVIDENCE = {
    "preemptions_total": "sequences preempted",
    'requests_total{code="CANCELLED"}': "requests cancelled on a worker",
    'cached_tokens_total{tier="host"}': "evicted tokens restored from the host",
    'cached_tokens_total{tier="disk"}': "evicted tokens restored from the disk",
    'cached_tokens_total{tier="peer"}': "tokens fetched from a peer",
}
FAULTS = [
    "workers killed under a request",
    "workers terminated under a request",
    "workers frozen under a request",
    "replies cut between worker and scheduler",
    "lost events noticed",
    "schedulers killed",
    "schedulers terminated",
    "tenants purged of chunks",
    "ports flooded past the limit on descriptors",
    "disk errors for want of descriptors",
    "disk errors for want of room",
]
EVIDENCE = [*FAULTS, *_WORKER_EVIDENCE.values(), "replies that outgrew their worker"]


class Front:
    """One life of a scheduler. `doomed` is set before it is signalled."""

    def __init__(self, server):
        self.server = server
        self.doomed = False
        own = [("grpc.use_local_subchannel_pool", 1)]
        small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
        self.client = server.client("root-key", own)
        self.narrow_client = server.client(options=own + small_window)

    def fleet(self):
        call = self.client.admin.ListWorkers
        return call(admin.ListWorkersRequest(), metadata=self.client.metadata, timeout=DEADLINE)

    def status_of(self, address):
        return next(status for status in self.fleet().workers if status.address == address)

    def purge(self, tenant):
        call = self.client.admin.PurgeTenant
        message = admin.PurgeTenantRequest(tenant=tenant)
        return call(message, metadata=self.client.metadata, timeout=DEADLINE)

    def failovers(self):
        metrics = fetch(self.server, "/metrics").text
        return int(metrics.split("\nreprise_scheduler_failovers_total ")[1].split()[0])


class Cluster(contextlib.ExitStack):
    """`workers` and `fronts` hold the present lives, the veteran first."""

    def __init__(self, launch, model, folder):
        super().__init__()
        self._launch, self._model = launch, model
        self.adapters_flag = adapters_flag(
            **{name: write_adapter(folder / name, model, seed=i) for i, name in enumerate(ADAPTERS)}
        )
        tenants = TENANTS | HOSTILE_TENANTS | {"root": {"admin": True}}
        self._tenants_flag = write_tenants(folder / "tenants", **tenants)
        self._disk = self.enter_context(
            contextlib.closing(SmallDisk(folder / "disk", megabytes=32))
        )
        # Those of FAULTS that this system does not allow.
        self.impossible = [] if self._disk.path else ["disk errors for want of room"]
        self._evidence = collections.Counter()
        *self._worker_ports, self._grpc_port, self._http_port = (
            self.enter_context(reserved_port()) for _ in range(5)
        )
        self._worker_flags = [
            ["--slots=6", "--kv-host-gb=0.001"],
            ["--slots=6", f"--kv-dir={self._disk.path or folder}/kv", "--kv-disk-gb=0.016"],
            ["--slots=4", "--kv-host-gb=0.002", "--draft=off", "--reuse-replies=false"],
        ]
        self._worker_flags[1] += ["--adapter-memory-gb=0.00008"]  # Room for two of them.
        self.workers = [self._start_worker(index) for index in range(3)]
        self._relay = Relay(self.workers[2].server.address, _POOLS[2])
        self.callback(self._relay.close)
        self._addresses = [peer.server.address for peer in self.workers[:2]] + [self._relay.address]
        self.fronts = [self._start_front(), self._start_mortal_front()]

    def _start_worker(self, index):
        flags = [*_WORKER_FLAGS, self.adapters_flag, *self._worker_flags[index]]
        flags += [f"--chunk-tokens={_CHUNKS[index]}", f"--kv-cache-tokens={_POOLS[index]}"]
        flags += [f"--grpc-port={self._worker_ports[index]}"]
        server = self._launch.worker(self._model, *flags, descriptors=_DESCRIPTORS)
        return Peer(server, [("grpc.use_local_subchannel_pool", 1)])

    def _start_front(self, *flags):
        flags = [*_SCHEDULER_FLAGS, self._tenants_flag, *flags]
        return Front(self._launch.scheduler(self._addresses, *flags, descriptors=_DESCRIPTORS))

    def _start_mortal_front(self):
        return self._start_front(f"--grpc-port={self._grpc_port}", f"--http-port={self._http_port}")

    def evidence(self):
        """How often each of EVIDENCE is known to have happened."""
        outgrown = collections.Counter({"replies that outgrew their worker": self._relay.outgrown})
        return sum(map(_worker_evidence, self.workers), self._evidence + outgrown)

    def inflict(self, fault, chance, await_traffic):
        """Causes one of FAULTS and mends it, until the service shows that it took effect."""
        victim = chance.choice([1, 2])
        cause = {
            "workers killed under a request": lambda: self._end_worker(victim, signal.SIGKILL),
            "workers terminated under a request": lambda: self._end_worker(victim, signal.SIGTERM),
            "workers frozen under a request": lambda: self._freeze_worker(victim),
            "replies cut between worker and scheduler": self._cut_reply,
            "lost events noticed": self._lose_event,
            "schedulers killed": lambda: self._end_front(signal.SIGKILL),
            "schedulers terminated": lambda: self._end_front(signal.SIGTERM),
            "tenants purged of chunks": lambda: self.fronts[0]
            .purge(chance.choice(list(TENANTS)))
            .chunks
            > 0,
            "ports flooded past the limit on descriptors": lambda: self._flood(await_traffic),
            "disk errors for want of descriptors": lambda: self._harm_disk(
                self._without_descriptors, await_traffic
            ),
            "disk errors for want of room": lambda: self._harm_disk(
                self._disk.filled, await_traffic
            ),
        }[fault]
        wait_until(cause, f"there are {fault}")
        self._evidence[fault] += 1

    def _await_work_on(self, index):
        front, address = self.fronts[0], self._addresses[index]
        wait_until(lambda: front.status_of(address).in_flight > 0, "the victim has work")

    def _await_state(self, index, state):
        for front in self.fronts:
            wait_until(
                lambda front=front: front.status_of(self._addresses[index]).state == state,
                f"worker {index} is {admin.WorkerState.Name(state)}",
            )

    def _failovers(self):
        return sum(front.failovers() for front in self.fronts)

    def _end_worker(self, index, how):
        old, failovers = self.workers[index], self._failovers()
        self._evidence += _worker_evidence(old)
        old.channel.close()
        self._await_work_on(index)
        assert old.server.stop(how) == _EXIT_STATUS[how], old.server.log
        self.workers[index] = self._start_worker(index)
        self._await_state(index, admin.WORKER_STATE_READY)
        return self._failovers() > failovers

    def _freeze_worker(self, index):
        process, failovers = self.workers[index].server.process, self._failovers()
        self._await_work_on(index)
        process.send_signal(signal.SIGSTOP)
        self._await_state(index, admin.WORKER_STATE_UNREACHABLE)
        process.send_signal(signal.SIGCONT)
        self._await_state(index, admin.WORKER_STATE_READY)
        return self._failovers() > failovers

    def _cut_reply(self):
        return self._until_logged("it ended the reply early", self._relay.cut_a_reply)

    def _lose_event(self):
        return self._until_logged("missed a worker's events", self._relay.lose_an_event)

    def _until_logged(self, words, cause):
        def count():
            return sum(front.server.log.count(words) for front in self.fronts)

        before = count()
        return wait_until(lambda: cause() or count() > before, f"a scheduler logs '{words}'")

    def _end_front(self, how):
        old = self.fronts[1]
        wait_until(lambda: sum(s.in_flight for s in old.fleet().workers) > 1, "it has work")
        old.doomed = True
        assert old.server.stop(how) == _EXIT_STATUS[how], old.server.log
        self.fronts[1] = self._start_mortal_front()
        return True

    def _flood(self, await_traffic):
        scheduler, worker = self.fronts[0].server, self.workers[1].server
        with contextlib.ExitStack() as floods:
            for port in (scheduler.grpc_port, scheduler.http_port, worker.grpc_port):
                floods.enter_context(idle_connections(port, _DESCRIPTORS + 50))
            await_traffic()
        return True

    @contextlib.contextmanager
    def _without_descriptors(self):
        pid = self.workers[1].server.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, _DESCRIPTORS))
        yield
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)

    def _harm_disk(self, harm, await_traffic):
        def errors():
            metrics = self.workers[1].metrics()
            return sum(count for name, count in metrics.items() if "disk_errors" in name)

        before = errors()
        with harm():
            await_traffic()
        return errors() > before

    def check_at_rest(self):
        """With no traffic: nothing is counted or held, and what schedulers believe is true."""
        wait_until(self._is_idle, "every count of load is zero")
        for front in self.fronts:
            wait_until(lambda front=front: self._index_is_true(front), "the index is true")
        for peer, pool in zip(self.workers, _POOLS, strict=True):
            whole_pool = request(pool - 1, max_tokens=1, bypass_cache=True)
            assert len(peer.generate(whole_pool).tokens) == 1
        for tenant in TENANTS | HOSTILE_TENANTS:
            assert not self.fronts[0].purge(tenant).unreached_workers
        wait_until(self._holds_nothing, "no chunk and no record is left")

    def _is_idle(self):
        fleets = [front.fleet() for front in self.fronts]
        return not any(fleet.queued for fleet in fleets) and all(
            (s.state, s.running, s.waiting, s.in_flight, s.kv_active_tokens)
            == (admin.WORKER_STATE_READY, 0, 0, 0, 0)
            for fleet in fleets
            for s in fleet.workers
        )

    def _index_is_true(self, front):
        chunks = [len({key for _, key in Mirror(peer).chunks}) for peer in self.workers]
        held = [count * size for count, size in zip(chunks, _CHUNKS, strict=True)]
        return held == [front.status_of(address).kv_cached_tokens for address in self._addresses]

    def _holds_nothing(self):
        statuses = [status for front in self.fronts for status in front.fleet().workers]
        mirrors = [Mirror(peer) for peer in self.workers]
        return not any(s.kv_cached_tokens or s.conversations for s in statuses) and not any(
            mirror.chunks or mirror.records for mirror in mirrors
        )


_EXIT_STATUS = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 0}


def _worker_evidence(peer):
    metrics = peer.metrics()
    counts = {what: int(metrics.get(name, 0)) for name, what in _WORKER_EVIDENCE.items()}
    return collections.Counter(counts)
