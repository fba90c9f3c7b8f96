"""Constrained replies through a whole service. Random weights would keep to no form unaided."""

import json
import re

import jsonschema
import pytest
from support.client import Reply, chat
from support.rpc_errors import fails_with

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "born": {"type": "string", "format": "date"},
        "marks": {"type": "array", "items": {"enum": ["é", 2, None]}, "maxItems": 3},
    },
    "required": ["name", "born", "marks"],
    "additionalProperties": False,
}


def request(seed=1, **constraint):
    sampling = {"temperature": 1, "seed": seed}
    return {
        "chat": chat("Hello"),
        "constraint": constraint,
        "sampling": sampling,
        "max_tokens": 900,
    }


@pytest.fixture(scope="module")
def client(launch_for_module, tiny_model):
    return launch_for_module.serve(tiny_model, "--draft=off").client()


def test_replies_keep_to_their_schema_and_are_the_same_drafted_on_two_ranks(
    client, launch, tiny_model
):
    requests = [request(seed, json_schema=json.dumps(SCHEMA)) for seed in range(6)]
    alone = [client.generate(**each) for each in requests]
    for reply in alone:
        assert reply.finish.reason == "stop"
        jsonschema.validate(json.loads(reply.text), SCHEMA)
    other = launch.serve(tiny_model, "--tp=2", "--draft=ngram").client()
    streams = [other.stream(**each) for each in requests]
    assert [Reply.collect(stream).digest for stream in streams] == [r.digest for r in alone]


def test_a_reply_goes_on_unchanged_when_its_worker_dies(client, launch, tiny_model):
    pattern = "([a-f]{1,3}[0-9]é){600}"
    expected = client.generate(**request(regex=pattern) | {"max_tokens": 3700})
    assert re.fullmatch(pattern, expected.text)
    workers = [launch.worker(tiny_model, "--threads=1") for _ in range(2)]
    fleet = launch.scheduler(workers, "--routing=round-robin").client()
    streams = [fleet.stream(**request(regex=pattern) | {"max_tokens": 3700}) for _ in workers]
    begun = [[next(stream), next(stream)] for stream in streams]
    workers[0].kill()
    replies = [Reply.collect([*first, *rest]) for first, rest in zip(begun, streams, strict=True)]
    assert sorted(reply.finish.failovers for reply in replies) == [0, 1]
    assert {reply.digest for reply in replies} == {expected.digest}


def test_log_probabilities_are_the_models_own(client):
    def first(**fields):
        reply = client.generate(**fields | {"max_tokens": 1, "top_logprobs": 5})
        return reply.deltas[0].logprobs[0]

    free, bound = first(chat=chat("Hello")), first(**request(choices=["#"]))
    assert bound.token_bytes == b"#"
    assert bound.top == free.top
    assert bound.logprob < -1


def test_a_keyword_that_is_not_enforced_is_refused(client):
    with fails_with("INVALID_ARGUMENT", "'contains' at #/contains"):
        client.generate(**request(json_schema='{"contains": {}}'))


def test_a_remembered_grammar_is_never_taken_for_another(client):
    for choices in (["ab"], ["a", "b"], ["ab"], ["b"]):
        assert client.generate(**request(choices=choices)).text in choices
        plain = {"text": "Hello", "constraint": {"choices": choices}}
        assert client.generate(**plain).text in choices
    assert client.generate(**request(regex="[1]")).text == "1"
    assert client.generate(**request(json_schema='{"const": "a"}')).text == '"a"'
    assert client.generate(**request(regex='{"const": "a"}')).text == '{"const": "a"}'
