"""A worker's ports under more connections than it can hold, and what its probes say."""

import resource

from grpc_health.v1.health_pb2 import HealthCheckResponse
from support.certificates import Authority
from support.floods import idle_connections, is_closed
from support.http_client import fetch
from support.programs import DEADLINE, wait_until
from support.worker_peer import Mirror, Peer, read, request

OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]


def serves(worker):
    return len(read(Peer(worker, OWN_CONNECTION).start(request(), timeout=30)).ids) == 8


def test_idle_connections_neither_keep_a_scheduler_out_nor_end_its_watch(launch, tiny_model):
    worker = launch.worker(tiny_model, descriptors=256)
    mirror = Mirror(Peer(worker, OWN_CONNECTION))
    before = worker.open_descriptors()
    with idle_connections(worker.grpc_port, 300):
        assert serves(worker)
        assert worker.open_descriptors() < 160
        mirror.follow_until(lambda: mirror.chunks)
    wait_until(lambda: worker.open_descriptors() <= before + 2, "they are forgotten")
    assert serves(worker)


def test_a_worker_accepts_again_after_accept_itself_has_failed(launch, tiny_model):
    worker = launch.worker(tiny_model)
    soft, hard = resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE, (4, hard))
    with idle_connections(worker.grpc_port, 1):
        wait_until(lambda: "accept" in worker.log, "it has failed")
    resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE, (soft, hard))
    assert serves(worker)


def test_a_probe_does_not_wait_for_silent_connections_to_end(launch, tiny_model):
    worker = launch.worker(tiny_model, "--metrics-port=0")
    with idle_connections(worker.http_port, 40) as silent:
        assert fetch(worker, "/healthz").status == 200
        assert not any(map(is_closed, silent))
    with idle_connections(worker.http_port, 600):
        assert fetch(worker, "/readyz").status == 200


def test_a_worker_that_is_stuck_says_so_until_it_runs_again(launch, tiny_model):
    worker = launch.worker(tiny_model, "--metrics-port=0")
    peer = Peer(worker)

    def verdicts():
        pages = {fetch(worker, path).status == 200 for path in ("/healthz", "/readyz")}
        return pages | {peer.health("liveness") == HealthCheckResponse.SERVING}

    assert verdicts() == {True}
    with worker.frozen_thread("courier"):
        wait_until(lambda: verdicts() == {False}, "it is known to be stuck")
    wait_until(lambda: verdicts() == {True}, "it is well again")
    assert serves(worker)


def test_a_key_that_is_not_the_certificates_stops_start_up(launch, tiny_model, tmp_path):
    authority = Authority(tmp_path)
    (certificate, _), (_, key) = authority.issue("one"), authority.issue("another")
    flags = [f"--worker-tls-cert={certificate}", f"--worker-tls-key={key}"]
    worker = launch.worker(tiny_model, *flags, wait=False)
    assert worker.process.wait(DEADLINE) == 1
    assert "does not fit" in worker.log
