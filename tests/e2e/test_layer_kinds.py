"""Scores, receipts and failover for models that cache more than a row for every token."""

import json

import pytest
from support import checkpoints
from support.client import Reply

HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
KINDS = {
    "recurrent": checkpoints.tiny_config(
        "qwen3_5_text",
        **HEADS,
        num_hidden_layers=4,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
    ),
    "windowed": checkpoints.tiny_config(
        "mistral", **HEADS, sliding_window=40, layer_types=["sliding_attention", "full_attention"]
    ),
}
PROMPT = {"ids": list(range(3, 153))}
SAMPLED = {"sampling": {"seed": 5, "temperature": 1}, "ignore_eos": True}


@pytest.fixture(params=KINDS)
def start_worker(request, launch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(KINDS[request.param]))
    checkpoints.write_text_files(tmp_path)
    return lambda: launch.worker(tmp_path, "--random-weights", "--threads=1")


def test_a_score_and_a_receipt_have_the_bits_that_generating_gave(launch, start_worker):
    client = launch.scheduler([start_worker()]).client()
    reply = client.generate(tokens=PROMPT, **SAMPLED, max_tokens=70, receipt=True)
    scored = client.score(tokens=PROMPT, continuations=[{"tokens": {"ids": reply.token_ids}}])
    assert scored.scores[0].digest == reply.digest
    assert client.replay(reply.finish.receipt).holds


def test_a_reply_survives_the_loss_of_its_worker(launch, start_worker):
    victim, survivor = start_worker(), start_worker()
    client = launch.scheduler([victim, survivor], "--routing=round-robin").client()
    request = {"tokens": PROMPT, "max_tokens": 2000, **SAMPLED}
    streams = [client.stream(**request) for _ in range(2)]
    beginnings = [[next(stream), next(stream)] for stream in streams]
    victim.kill()
    replies = [Reply.collect([*a, *b]) for a, b in zip(beginnings, streams, strict=True)]
    assert sum(reply.finish.failovers for reply in replies) == 1
    cold = client.generate(**request, bypass_cache=True)
    assert {reply.digest for reply in replies} == {cold.digest}
