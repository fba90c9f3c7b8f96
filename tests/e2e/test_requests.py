"""Requests through a scheduler and real workers, on a tiny model."""

import random

import grpc
import pytest
from support import checkpoints
from support.client import Reply, chat
from support.programs import wait_until
from support.tenants import write_tenants

CHUNK = 64
SEEDED = {"sampling": {"temperature": 0.9, "seed": 7}, "ignore_eos": True}


@pytest.fixture(scope="module")
def client(launch_for_module, tiny_model):
    return launch_for_module.serve(tiny_model, "--workers=2", "--threads=1").client()


def ids(seed, count):
    return random.Random(seed).choices(range(3, 400), k=count)


def two_turns(client):
    """A prompt of 100 tokens, a reply of 100, and a follow-up: the first, warm and cold replies."""
    prompt = ids(1, 100)
    first = client.generate(tokens={"ids": prompt}, max_tokens=100, **SEEDED)
    second = {"tokens": {"ids": prompt + first.token_ids + ids(2, 10)}, "max_tokens": 8, **SEEDED}
    return first, client.generate(**second), client.generate(**second, bypass_cache=True)


def test_a_second_turn_reuses_the_first_reply(client):
    first, warm, cold = two_turns(client)
    assert warm.finish.worker == first.finish.worker
    assert (warm.finish.cached_tokens, cold.finish.cached_tokens) == (3 * CHUNK, 0)
    assert warm.digest == cold.digest


def test_without_reply_reuse_it_stops_at_the_prompts_last_full_chunk(launch, tiny_model):
    _, warm, cold = two_turns(launch.serve(tiny_model, "--reuse-replies=false").client())
    assert warm.finish.cached_tokens == CHUNK
    assert warm.digest == cold.digest


def test_a_drawn_seed_gives_the_same_reply_again(client):
    request = {"chat": chat("Hello"), "max_tokens": 20, "ignore_eos": True}
    first = client.generate(**request)
    assert client.generate(**request, sampling={"seed": first.start.seed}).digest == first.digest
    assert client.generate(**request).digest != first.digest


def test_a_stop_string_ends_text_ids_and_digest_together(client):
    request = {"text": "Once", **SEEDED}
    whole = client.generate(**request, max_tokens=80)
    stop = next(
        piece
        for at in range(40, len(whole.text))
        if (piece := whole.text[at : at + 4]).isascii() and whole.text.index(piece) == at
    )
    stopped = client.generate(**request, max_tokens=80, stop=[stop])
    assert stopped.finish.reason == "stop"
    assert stopped.text == whole.text[: whole.text.index(stop)]
    same_length = client.generate(**request, max_tokens=stopped.finish.completion_tokens)
    assert stop in same_length.text
    assert (stopped.token_ids, stopped.digest) == (same_length.token_ids, same_length.digest)


def test_no_padding_row_is_picked_even_if_it_has_the_largest_logit(launch, tmp_path):
    def inflate_padding(tensors):
        padding = tensors["lm_head.weight"][checkpoints.TOKENIZER_SIZE :]
        padding *= 100
        padding[1] = -padding[0]

    client = launch.serve(checkpoints.write_checkpoint(tmp_path, edit=inflate_padding)).client()
    reply = client.generate(text="a", max_tokens=50, top_logprobs=5, **SEEDED)
    entries = [entry for delta in reply.deltas for entry in delta.logprobs]
    assert all(top.token_bytes for entry in entries for top in (entry, *entry.top))
    assert client.generate(tokens={"ids": reply.token_ids}, max_tokens=1).finish.prompt_tokens == 50


def test_two_tenants_use_one_id_at_once_and_one_cancels(launch, tiny_model, tmp_path):
    server = launch.serve(tiny_model, write_tenants(tmp_path / "t", a={}, b={}))
    a, b = server.client("a-key"), server.client("b-key")
    request = {"text": "Once", "conversation_id": "x", **SEEDED}
    doomed = a.stream(**request)
    doomed_start = next(doomed)
    kept = b.stream(**request, max_tokens=300)
    start = next(kept)
    doomed.cancel()
    reply = Reply.collect([start, *kept])
    assert reply.start.request_id != doomed_start.start.request_id
    assert reply.digest == b.generate(**request, max_tokens=300, bypass_cache=True).digest


INVALID = grpc.StatusCode.INVALID_ARGUMENT
BAD_REQUESTS = [
    ({}, INVALID, "prompt"),
    ({"tokens": {"ids": [5, -1]}}, INVALID, "-1"),
    ({"tokens": {"ids": [99999]}}, INVALID, "99999"),
    ({"tokens": {"ids": [5] * 5000}}, INVALID, "5000"),
    ({"text": "a", "max_tokens": -3}, INVALID, "max_tokens"),
    ({"text": "a", "stop_token_ids": [99999]}, INVALID, "99999"),
    ({"text": "a", "sampling": {"logit_bias": {-1: 1}}}, INVALID, "logit_bias"),
    ({"text": "a", "sampling": {"temperature": float("nan")}}, INVALID, "temperature"),
    ({"text": "a", "sampling": {"top_p": 1.5}}, INVALID, "1.5"),
    ({"chat": {"messages": [{"role": "wizard", "content": "a"}]}}, INVALID, "wizard"),
    ({"chat": chat("a") | {"template_arguments": "{"}}, INVALID, "JSON"),
    ({"text": "a", "model": "other"}, grpc.StatusCode.NOT_FOUND, "other"),
    ({"text": "a", "fingerprint": "abc"}, grpc.StatusCode.FAILED_PRECONDITION, "abc"),
]


def test_bad_requests_get_clear_errors_and_change_nobody_elses_bits(client):
    requests = [
        {"tokens": {"ids": ids(seed, 50)}, "max_tokens": 600, "bypass_cache": True, **SEEDED}
        for seed in range(4)
    ]
    alone = [client.generate(**request).digest for request in requests]

    streams = [client.stream(**request) for request in requests]
    starts = [next(stream) for stream in streams]
    abandoned = client.stream(**requests[0])
    next(abandoned)
    refusals = [client.stream(**fields) for fields, _, _ in BAD_REQUESTS]
    abandoned.cancel()
    for refusal, (fields, code, named) in zip(refusals, BAD_REQUESTS, strict=True):
        with pytest.raises(grpc.RpcError):
            next(refusal)
        assert (refusal.code(), named in refusal.details()) == (code, True), (fields, refusal)

    replies = [Reply.collect([s, *rest]) for s, rest in zip(starts, streams, strict=True)]
    assert [reply.digest for reply in replies] == alone
    wait_until(
        lambda: not any(w.in_flight or w.kv_active_tokens for w in client.workers()),
        "every request has freed what it held",
    )
