"""Where a reply ends does not depend on who else is in the fleet."""

import pytest
from support.programs import reserved_port, wait_until
from support.protos import admin
from support.rpc_errors import fails_with

REQUEST = {
    "tokens": {"ids": list(range(3, 103))},
    "max_tokens": 1000,
    "ignore_eos": True,
    "sampling": {"seed": 1},
}


def await_ready(client, count):
    wait_until(
        lambda: [w.state for w in client.workers()].count(admin.WORKER_STATE_READY) == count,
        f"{count} workers are ready",
    )


@pytest.mark.parametrize("small", ["--max-context=512", "--kv-cache-tokens=512"])
def test_a_small_worker_cuts_no_reply_short(launch, tiny_model, small):
    large = launch.worker(tiny_model)
    alone = launch.scheduler([large]).client().generate(**REQUEST)
    assert alone.finish.completion_tokens == 1000

    fleet = [large, launch.worker(tiny_model, small)]
    client = launch.scheduler(fleet, "--routing=round-robin").client()
    for _ in range(2):
        reply = client.generate(**REQUEST, fingerprint=alone.start.fingerprint)
        assert (reply.digest, reply.finish.failovers) == (alone.digest, 0)
    long_prompt = {"tokens": {"ids": [7] * 600}, "max_tokens": 1}
    assert {client.generate(**long_prompt).finish.worker for _ in range(2)} == {large.address}
    short = {client.generate(**REQUEST | {"max_tokens": 4}).finish.worker for _ in range(2)}
    assert short == {worker.address for worker in fleet}


def test_a_scheduler_that_has_not_met_the_large_worker_cuts_no_reply_short(launch, tiny_model):
    small = launch.worker(tiny_model, "--max-context=512")
    finish = launch.scheduler([small]).client().generate(**REQUEST).finish
    assert (finish.reason, finish.completion_tokens) == ("length", 412)

    with reserved_port() as port:
        client = launch.scheduler([small, f"127.0.0.1:{port}"], "--await-workers=1").client()
        with fails_with("UNAVAILABLE", "513 tokens"):
            client.generate(**REQUEST)
        assert client.generate(**REQUEST | {"max_tokens": 412}).finish.reason == "length"

        launch.worker(tiny_model, f"--grpc-port={port}")
        await_ready(client, 2)
        assert client.generate(**REQUEST).finish.completion_tokens == 1000


def test_while_the_large_worker_is_away_a_long_reply_is_an_error(launch, tiny_model):
    with reserved_port() as port:
        large = launch.worker(tiny_model, f"--grpc-port={port}")
        client = launch.scheduler([large, launch.worker(tiny_model, "--max-context=512")]).client()

        large.kill()
        await_ready(client, 1)
        with fails_with("UNAVAILABLE", "513 tokens"):
            client.generate(**REQUEST)
        assert client.generate(**REQUEST | {"max_tokens": 412}).finish.reason == "length"

        # A smaller one in its place is the operator's choice.
        launch.worker(tiny_model, f"--grpc-port={port}", "--max-context=600")
        await_ready(client, 2)
        assert client.generate(**REQUEST).finish.completion_tokens == 500
