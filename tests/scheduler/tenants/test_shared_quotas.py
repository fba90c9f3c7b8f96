"""Quotas hold across replicas and restarts, by way of real workers."""

import pytest
from support.http_client import COMPLETIONS, fetch
from support.programs import wait_until
from support.rpc_errors import fails_with
from support.tenants import write_tenants

SHORT = {"text": "Hi", "max_tokens": 1}


@pytest.fixture(scope="module")
def worker(launch_for_module, tiny_model):
    return launch_for_module.worker(tiny_model, "--threads=1")


@pytest.fixture(scope="module")
def tenants(tmp_path_factory):
    return write_tenants(
        tmp_path_factory.mktemp("tenants") / "tenants.json",
        rate={"requests_per_minute": 2},
        tokens={"tokens_per_minute": 10},
        heir={"tokens_per_minute": 10},
        turns={"max_concurrent": 1},
    )


@pytest.fixture(scope="module")
def replicas(launch_for_module, worker, tenants):
    return [launch_for_module.scheduler([worker], tenants) for _ in range(2)]


def remaining(scheduler, tenant, unit):
    """A request that is malformed spends nothing, and is told what is left."""
    answer = fetch(scheduler, COMPLETIONS, b"", authorization=f"Bearer {tenant}-key")
    return int(answer.headers[f"x-ratelimit-remaining-{unit}"])


def test_replicas_count_requests_together(replicas):
    for left, (one, other) in ((1, replicas), (0, replicas[::-1])):
        stream = one.client("rate-key").stream(**SHORT)
        assert dict(stream.initial_metadata())["x-ratelimit-remaining-requests"] == str(left)
        assert list(stream)
        wait_until(lambda o=other, n=left: remaining(o, "rate", "requests") == n, "it hears", 20)
    for replica in replicas:
        with fails_with("RESOURCE_EXHAUSTED", "2 requests a minute"):
            replica.client("rate-key").generate(**SHORT)


def test_replicas_count_tokens_together(replicas):
    replicas[0].client("tokens-key").generate(text="Hi " * 100, max_tokens=1)
    wait_until(lambda: remaining(replicas[1], "tokens", "tokens") == 0, "it hears", 20)
    with fails_with("RESOURCE_EXHAUSTED", "10 tokens a minute"):
        replicas[1].client("tokens-key").generate(**SHORT)


def test_a_client_that_alternates_between_replicas_is_not_taken_for_two(replicas):
    clients = [replica.client("turns-key") for replica in replicas]
    for client in clients * 10:
        assert client.generate(**SHORT).finish.completion_tokens == 1


def test_a_debt_outlasts_every_process_that_first_knew_of_it(launch, tiny_model, tenants):
    first, second = (launch.worker(tiny_model, "--threads=1") for _ in range(2))
    scheduler = launch.scheduler([first], tenants)
    scheduler.client("heir-key").generate(text="Hi " * 100, max_tokens=1)
    assert scheduler.stop() == 0

    restarted = launch.scheduler([first, second], tenants)
    with fails_with("RESOURCE_EXHAUSTED", "10 tokens a minute"):
        restarted.client("heir-key").generate(**SHORT)
    first.kill()
    last = launch.scheduler([second], tenants)
    wait_until(lambda: remaining(last, "heir", "tokens") == 0, "it hears", 20)
