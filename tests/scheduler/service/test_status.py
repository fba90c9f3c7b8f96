"""What a scheduler says of itself, and to whom."""

from types import SimpleNamespace

from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.http_client import fetch
from support.programs import DEADLINE, wait_until
from support.tenants import write_tenants


def test_only_an_admin_or_the_metrics_port_sees_tenants(launch, stand_in, tmp_path):
    tenants = write_tenants(tmp_path / "t", acme={}, rival={}, root={"admin": True})
    server = launch.scheduler([stand_in()], tenants)
    server.client("acme-key").generate(text="Hi", max_tokens=2)
    for key in (None, "wrong", "rival-key", "acme-key"):
        answer = fetch(server, "/metrics", **({"authorization": f"Bearer {key}"} if key else {}))
        assert answer.status == 200
        assert "acme" not in answer.text
        assert "\nreprise_scheduler_time_to_first_token_seconds_count 1\n" in answer.text
    series = 'reprise_scheduler_completion_tokens_total{model="tiny",tenant="acme"} 2'
    assert series in fetch(server, "/metrics", authorization="Bearer root-key").text

    server = launch.scheduler([stand_in()], tenants, "--metrics-port=0")
    server.client("acme-key").generate(text="Hi", max_tokens=2)
    page = SimpleNamespace(http_port=server.metrics_port)
    assert series in fetch(page, "/metrics").text
    assert [fetch(page, path).status for path in ("/readyz", "/v1/models")] == [200, 404]
    assert fetch(page, "/metrics", host=f"other.example:{server.metrics_port}").status == 403


def test_a_scheduler_whose_core_is_stuck_says_so_until_it_runs_again(launch, stand_in):
    server = launch.scheduler([stand_in()], "--metrics-port=0")
    page = SimpleNamespace(http_port=server.metrics_port)
    check = health_pb2_grpc.HealthStub(server.client().channel).Check

    def verdicts():
        answers = [
            check(health_pb2.HealthCheckRequest(service=name), timeout=DEADLINE)
            for name in ("", "liveness")
        ]
        return {answer.status == answer.SERVING for answer in answers} | {
            fetch(port, path).status == 200
            for port in (server, page)
            for path in ("/healthz", "/readyz")
        }

    assert verdicts() == {True}
    with server.frozen_thread("tick"):
        wait_until(lambda: fetch(server, "/healthz").status == 503, "it is known to be stuck")
        assert verdicts() == {False}
    wait_until(lambda: verdicts() == {True}, "it is well again")


def test_each_port_says_when_the_other_is_stuck(launch, stand_in):
    server = launch.scheduler([stand_in()])
    check = health_pb2_grpc.HealthStub(server.client().channel).Check

    def over_http():
        return {fetch(server, path).status == 200 for path in ("/healthz", "/readyz")}

    def over_grpc():
        requests = [health_pb2.HealthCheckRequest(service=name) for name in ("", "liveness")]
        answers = [check(request, timeout=DEADLINE) for request in requests]
        return {answer.status == answer.SERVING for answer in answers}

    with server.frozen_thread("grpc-0"):
        wait_until(lambda: over_http() == {False}, "the HTTP port knows")
    wait_until(lambda: over_http() | over_grpc() == {True}, "it is well again")
    with server.frozen_thread("http-0"):
        wait_until(lambda: over_grpc() == {False}, "the gRPC port knows")
