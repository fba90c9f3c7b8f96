"""Workers are replaced on their stores, and purges reach the stores of both versions."""

import pytest
from support.mixed_fleet import VERSIONS, await_ready, behind_each_scheduler, contents, seated
from support.programs import DEADLINE, wait_until
from support.protos import admin, inference
from support.rpc_errors import fails_with
from support.stored_chunks import chunk_files
from support.tenants import write_tenants

CHUNK = 64


@pytest.fixture
def tenants(tmp_path):
    return write_tenants(tmp_path / "tenants", root={"admin": True}, a={}, b={})


def turn(conversation, chunks):
    """Each turn of a conversation begins with the whole of those before."""
    ids = [3 + conversation, *(3 + at % 300 for at in range(chunks * CHUNK))]
    return {"tokens": {"ids": ids}, "max_tokens": 4, "ignore_eos": True, "sampling": {"seed": 1}}


def recorded_tokens(client, conversation):
    request = inference.GetConversationRequest(conversation_id=f"chat-{conversation}")
    return client.inference.GetConversation(
        request, metadata=client.metadata, timeout=DEADLINE
    ).tokens


def purge(scheduler, tenant):
    root = scheduler.client("root-key")
    request = admin.PurgeTenantRequest(tenant=tenant)
    return root.admin.PurgeTenant(request, metadata=root.metadata, timeout=DEADLINE)


@pytest.mark.parametrize(
    "order",
    [("scheduler", 0, 1), (0, "scheduler", 1), (0, 1, "scheduler")],
    ids=["scheduler-first", "scheduler-between", "scheduler-last"],
)
def test_conversations_stay_warm_as_each_program_is_replaced(versions, tiny_model, tmp_path, order):
    old_alone = versions["old"].scheduler([versions["old"].worker(tiny_model)]).client()
    with seated(versions, tiny_model, tmp_path, "old", "old") as seats:
        scheduler = versions["old"].scheduler(seats)

        def take_turn(conversation, chunks):
            request = turn(conversation, chunks)
            reply = scheduler.client().generate(**request, conversation_id=f"chat-{conversation}")
            assert contents(reply) == contents(old_alone.generate(**request, bypass_cache=True))
            return reply.finish

        homes = [take_turn(conversation, 2).worker for conversation in range(4)]
        assert set(homes) == {seat.address for seat in seats}
        for chunks, replaced in enumerate(order, start=2):
            if replaced == "scheduler":
                assert scheduler.stop() == 0
                scheduler = versions["new"].scheduler(seats)
            else:
                seats[replaced].stop()
                await_ready(scheduler.client(), [seats[1 - replaced]])
                seats[replaced].start("new")
                await_ready(scheduler.client(), seats)
            for conversation, home in enumerate(homes):
                assert recorded_tokens(scheduler.client(), conversation) > chunks * CHUNK
                finish = take_turn(conversation, chunks + 1)
                assert (finish.worker, finish.cached_tokens) == (home, chunks * CHUNK)


def fill(scheduler, seats):
    """Puts two chunks and a record of each of two tenants in each store. Needs round-robin."""
    for tenant in "ab":
        for conversation in range(len(seats)):
            client = scheduler.client(f"{tenant}-key")
            client.generate(**turn(conversation, 2), conversation_id=f"chat-{conversation}")
    wait_until(
        lambda: all(len(chunk_files(seat.store, t)) == 2 for seat in seats for t in "ab"),
        "every chunk is stored",
    )


def assert_only_a_is_purged(scheduler, seats):
    for conversation, seat in enumerate(seats):
        assert (len(chunk_files(seat.store, "a")), len(chunk_files(seat.store, "b"))) == (0, 2)
        assert recorded_tokens(scheduler.client("b-key"), conversation) > 2 * CHUNK
        with fails_with("NOT_FOUND"):
            recorded_tokens(scheduler.client("a-key"), conversation)


@behind_each_scheduler
def test_a_purge_reaches_both_workers_and_both_schedulers(
    versions, tiny_model, tmp_path, tenants, scheduler_version
):
    with seated(versions, tiny_model, tmp_path, *VERSIONS) as seats:
        schedulers = {
            v: versions[v].scheduler(seats, tenants, "--routing=round-robin") for v in VERSIONS
        }
        fill(schedulers[scheduler_version], seats)
        purged = purge(schedulers[scheduler_version], "a")
        assert (purged.conversations, purged.unreached_workers) == (2, [])
        for scheduler in schedulers.values():
            root = scheduler.client("root-key")
            wait_until(
                lambda root=root: [w.conversations for w in root.workers()] == [1, 1],
                "the scheduler has heard of the purge",
            )
            assert_only_a_is_purged(scheduler, seats)


def test_a_purge_reaches_a_store_whose_worker_is_being_replaced(
    versions, tiny_model, tmp_path, tenants
):
    with seated(versions, tiny_model, tmp_path, "old", "old") as seats:
        scheduler = versions["new"].scheduler(seats, tenants, "--routing=round-robin")
        fill(scheduler, seats)
        seats[0].stop()
        await_ready(scheduler.client("root-key"), seats[1:])
        assert purge(scheduler, "a").unreached_workers == [seats[0].address]
        seats[0].start("new")
        await_ready(scheduler.client("root-key"), seats)
        assert_only_a_is_purged(scheduler, seats)
