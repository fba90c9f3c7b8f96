"""What one gRPC connection may ask of the thread that it shares with others, with no key."""

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.floods import BareHttp2, prefix
from support.programs import DEADLINE

CHECK = "/grpc.health.v1.Health/Check"
# In HPACK: "x" with 4,000 bytes, to be kept in the table, and then that field again.
LARGE_FIELD, AGAIN = b"\x40\x01x\x7f\xa1\x1e" + b"a" * 4000, b"\xbe"


@pytest.fixture(scope="module")
def server(launch_for_module, stand_in_for_module):
    return launch_for_module.scheduler([stand_in_for_module()])


def test_metadata_over_the_limit_ends_its_call_and_far_over_it_the_connection(server):
    with BareHttp2(server.grpc_port) as client:
        assert client.open(hpack=LARGE_FIELD + AGAIN * 10) in client.sync()
        with pytest.raises(ConnectionError):
            client.open(hpack=AGAIN * 70)
            client.sync()


def test_many_calls_whose_metadata_outgrows_their_input_end_the_connection(server):
    with BareHttp2(server.grpc_port) as client:
        client.open(hpack=LARGE_FIELD)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                client.open("/", hpack=AGAIN * 40)
            client.sync()


def test_a_large_field_may_be_named_in_every_call(server):
    with BareHttp2(server.grpc_port) as client:
        client.open(hpack=LARGE_FIELD)
        for _ in range(5):
            calls = {client.open("/", hpack=AGAIN) for _ in range(1000)}
            assert calls <= client.sync()


def test_many_health_checks_at_once_are_all_answered(server):
    check = health_pb2_grpc.HealthStub(server.client().channel).Check
    calls = [check.future(health_pb2.HealthCheckRequest(), timeout=DEADLINE) for _ in range(500)]
    assert {call.result().status for call in calls} == {health_pb2.HealthCheckResponse.SERVING}


def test_health_checks_whose_answers_are_not_taken_are_bounded(server):
    with BareHttp2(server.grpc_port) as client:
        client.close_windows()
        calls = {client.open(CHECK, prefix(0)) for _ in range(100)}
        assert len(calls - client.sync()) == 32
