"""The whole service under every fault at once.

$REPRISE_CHAOS_REQUESTS asks for a longer run, and $REPRISE_CHAOS_SEED for another.
"""

import collections
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2e.chaos import cluster, traffic
from e2e.chaos.calls import Call, over_http
from support import checkpoints
from support.programs import DEADLINE, wait_until

REQUESTS = int(os.environ.get("REPRISE_CHAOS_REQUESTS", "1000"))
SEED = int(os.environ.get("REPRISE_CHAOS_SEED", "1"))
REQUESTS_BETWEEN_FAULTS = 40
EVIDENCE = cluster.EVIDENCE + traffic.EVIDENCE
# An allocator keeps some of what is freed, so resident memory creeps up to a plateau.
MEMORY_ALLOWANCE = 4 << 20


@pytest.fixture
def model(tmp_path):
    """The least in which a row's keys depend on the rows before it."""
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    return checkpoints.write_checkpoint(
        tmp_path / "model", num_key_value_heads=1, initializer_range=0.2, **shape
    )


def shuffled_for_ever(faults, chance):
    while True:
        yield from chance.sample(faults, len(faults))


def run_under_faults(service, clients, faults, chance, until):
    def await_traffic():
        due = clients.count() + 1 + chance.randrange(2 * REQUESTS_BETWEEN_FAULTS)
        wait_until(lambda: clients.count() >= due, "more requests have ended")

    with clients:
        await_traffic()
        while not until():
            service.inflict(next(faults), chance, await_traffic)
            await_traffic()
    service.check_at_rest()
    for tenant in cluster.TENANTS:
        wait_until(lambda tenant=tenant: is_served(tenant, service), f"{tenant} has its quota back")


def is_served(tenant, service):
    call = Call(tenant, {"prompt": [5], "max_tokens": 1, "bypass_cache": True})
    over_http(call, service.fronts[0].server)
    return call.code == "OK"


def check_against_cold(call, reference):
    """Asks for its reply again. If the call failed, what did arrive must begin that reply."""
    cold = Call(call.tenant, call.body)
    over_http(cold, reference)
    assert cold.code == "OK", cold
    if call.digest:
        assert (call.digest, call.token_ids, call.text) == (cold.digest, cold.token_ids, cold.text)
    else:
        assert cold.token_ids[: len(call.token_ids)] == call.token_ids, call
        assert cold.text.startswith(call.text), call


@pytest.mark.timeout(600 + REQUESTS)
def test_every_request_gets_its_cold_answer_or_an_error_and_nothing_leaks(launch, model, tmp_path):
    chance = random.Random(SEED)
    with cluster.Cluster(launch, model, tmp_path) as service:
        possible = [fault for fault in cluster.FAULTS if fault not in service.impossible]
        faults = shuffled_for_ever(possible, chance)
        clients = traffic.Traffic(service, SEED)
        veterans = {"worker": service.workers[0].server, "scheduler": service.fronts[0].server}

        def lacking():
            seen = service.evidence() + clients.evidence
            return [what for what in EVIDENCE if not seen[what] and what not in service.impossible]

        def has_had(requests, rounds):
            seen = service.evidence()
            return len(clients.calls) >= requests and all(seen[f] >= rounds for f in possible)

        # The first part fills the pools and tables, so that the rest should need no more memory.
        run_under_faults(service, clients, faults, chance, until=lambda: has_had(REQUESTS / 4, 1))
        first = {name: server.resident_bytes() for name, server in veterans.items()}

        # What befalls a request depends on timing, so the run goes on until everything has.
        patience = time.monotonic() + DEADLINE
        run_under_faults(
            service,
            clients,
            faults,
            chance,
            until=lambda: (has_had(REQUESTS, 2) and (not lacking() or time.monotonic() > patience)),
        )

        def has_not_grown():
            last.update({name: server.resident_bytes() for name, server in veterans.items()})
            return all(last[name] - first[name] < MEMORY_ALLOWANCE for name in veterans)

        # An idle server gives its free pages back every two seconds.
        last, trimmed_by = {}, time.monotonic() + 10
        wait_until(lambda: has_not_grown() or time.monotonic() > trimmed_by, "memory is at rest")

        codes = collections.Counter(call.code for call in clients.calls)
        print(f"{len(clients.calls)} requests: {dict(codes)}")
        for what, count in sorted((service.evidence() + clients.evidence).items()):
            print(f"{count:8} {what}")
        for name in veterans:
            print(f"The {name}'s memory: {first[name] / 2**20:.1f} to {last[name] / 2**20:.1f} MiB")

        assert not lacking()
        assert not clients.unexplained, "\n".join(map(str, clients.unexplained))
        assert codes["OK"] > len(clients.calls) / 2
        for name in veterans:
            assert last[name] - first[name] < MEMORY_ALLOWANCE, name

    # One request at a time, with no cache and no drafts, on another grid.
    alone = [
        "--threads=1",
        "--slots=1",
        "--prefix-cache=false",
        "--draft=off",
        service.adapters_flag,
    ]
    worker = launch.worker(model, *alone, f"--max-context={cluster.POOL_TOKENS}")
    reference = launch.scheduler([worker], "--log-level=warning")
    answered = [call for call in clients.calls if call.digest or call.token_ids or call.text]
    answered += clients.hostile_calls
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda call: check_against_cold(call, reference), answered))
    print(f"{len(answered)} replies, whole or begun, equal their cold ones")
