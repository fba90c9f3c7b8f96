"""Every mix of old and new programs answers as the old ones do alone."""

import json

import pytest
from support import checkpoints
from support.client import Reply, chat
from support.mixed_fleet import (
    VERSIONS,
    await_ready,
    behind_each_scheduler,
    contents,
    in_each_direction,
    seated,
)
from support.programs import wait_until
from support.protos import admin
from support.worker_peer import Peer

WORKER_FLAGS = ["--threads=1", "--metrics-port=0"]
STORY = chat("Tell me a short story about a river. " * 12)
REQUESTS = [
    {"max_tokens": 24, "logprobs": True} | request
    for request in (
        {"chat": STORY, "sampling": {"temperature": 0}},
        {"chat": chat("Hello!", "Hello.", "Go on."), "sampling": {"seed": 1}, "top_logprobs": 3},
        {"text": "The lighthouse keeper", "sampling": {"seed": 2, "top_k": 20, "top_p": 0.8}},
        {
            "tokens": {"ids": range(3, 300)},
            "sampling": {"seed": 3, "repetition_penalty": 1.4, "frequency_penalty": 0.5},
        },
        {"text": "Count", "sampling": {"seed": 4, "logit_bias": {9: 6}}, "stop_token_ids": [9]},
        {"text": "When the weather turned", "sampling": {"seed": 5}, "stop": ["e"]},
    )
]
LONG = {"chat": STORY, "max_tokens": 1500, "ignore_eos": True, "sampling": {"seed": 6}}


@pytest.fixture(scope="module")
def workers(versions_for_module, tiny_model):
    return {v: versions_for_module[v].worker(tiny_model, *WORKER_FLAGS) for v in VERSIONS}


@pytest.fixture(scope="module")
def old_alone(versions_for_module, workers):
    """Answers a request with the old programs, and no cache."""
    client = versions_for_module["old"].scheduler([workers["old"]]).client()
    return lambda request: contents(client.generate(**request, bypass_cache=True))


def test_both_schedulers_serve_from_both_workers_at_once(versions, workers, old_alone):
    fleet = list(workers.values())
    clients = [versions[v].scheduler(fleet, "--routing=round-robin").client() for v in VERSIONS]
    for request in REQUESTS:
        expected = old_alone(request)
        streams = [[client.stream(**request) for _ in fleet] for client in clients]
        for of_one_scheduler in streams:
            replies = [Reply.collect(stream) for stream in of_one_scheduler]
            assert [contents(reply) for reply in replies] == [expected] * len(fleet)
            assert {reply.finish.worker for reply in replies} == {w.address for w in fleet}


@behind_each_scheduler
@in_each_direction
def test_a_reply_goes_on_at_a_worker_of_the_other_version(
    versions, tiny_model, workers, old_alone, scheduler_version, source, target
):
    victim, survivor = versions[source].worker(tiny_model, *WORKER_FLAGS), workers[target]
    scheduler = versions[scheduler_version].scheduler([victim, survivor], "--routing=round-robin")
    streams = [scheduler.client().stream(**LONG) for _ in range(2)]
    beginnings = [[next(stream), next(stream)] for stream in streams]
    victim.kill()

    replies = [Reply.collect([*b, *s]) for b, s in zip(beginnings, streams, strict=True)]
    assert [contents(reply) for reply in replies] == [old_alone(LONG)] * 2
    assert sorted(reply.finish.failovers for reply in replies) == [0, 1]
    assert {reply.finish.worker for reply in replies} == {survivor.address}


@behind_each_scheduler
@in_each_direction
def test_kv_moves_from_a_draining_worker_to_one_of_the_other_version(
    versions, tiny_model, old_alone, scheduler_version, source, target
):
    giver, taker = (versions[v].worker(tiny_model, *WORKER_FLAGS) for v in (source, target))
    request = REQUESTS[3]
    versions[scheduler_version].scheduler([giver]).client().generate(**request)
    client = versions[scheduler_version].scheduler([giver, taker]).client()
    client.admin.DrainWorker(admin.DrainWorkerRequest(worker=giver.address))
    wait_until(
        lambda: any(w.state == admin.WORKER_STATE_DRAINING for w in client.workers()),
        "the scheduler knows of the drain",
    )

    reply = client.generate(**request)
    assert (reply.finish.worker, reply.finish.cached_tokens) == (taker.address, 256)
    assert Peer(taker).metrics()['cached_tokens_total{tier="peer"}'] == 256
    assert contents(reply) == old_alone(request)


def with_added_tokens(folder):
    """As older tokenizers are saved: the file repeats what tokenizer.json says."""
    (folder / "added_tokens.json").write_text(json.dumps({checkpoints.TURN_END: 2}))


def with_a_template_for_tools(folder):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(checkpoints.CHAT_TEMPLATE)


# A new scheduler mixes no workers that would make different prompts, so a model whose template for
# tools an old worker overlooks has its workers replaced first.
@pytest.mark.parametrize(
    ("scheduler_version", "add_file"),
    [("old", with_added_tokens), ("new", with_added_tokens), ("old", with_a_template_for_tools)],
)
def test_files_outside_the_fingerprint_keep_no_worker_out(
    versions, tmp_path, scheduler_version, add_file
):
    model = checkpoints.write_checkpoint(tmp_path / "model")
    add_file(model)
    with seated(versions, model, tmp_path, "old", "old") as seats:
        client = versions[scheduler_version].scheduler(seats, "--routing=round-robin").client()
        before = client.generate(**REQUESTS[0])
        seats[0].stop()
        await_ready(client, seats[1:])
        seats[0].start("new")
        await_ready(client, seats)
        replies = [client.generate(**REQUESTS[0]) for _ in seats]
        assert {reply.finish.worker for reply in replies} == {seat.address for seat in seats}
        assert [contents(reply) for reply in replies] == [contents(before)] * 2
