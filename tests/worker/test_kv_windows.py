"""What real workers reuse of a model whose layers have sliding windows."""

import pytest
from support import checkpoints
from support.histories import history, stop
from support.programs import wait_until
from support.protos import worker as pb
from support.worker_peer import Peer, request


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Three tables of three layers, the last with one to spare."""
    return checkpoints.write_checkpoint(
        tmp_path_factory.mktemp("windows"),
        "mistral",
        num_hidden_layers=8,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        sliding_window=40,
        layer_types=["sliding_attention", "full_attention"] * 3 + ["sliding_attention"] * 2,
    )


@pytest.fixture
def start(launch, model):
    small = ("--threads=1", "--chunk-tokens=16", "--step-tokens=32", "--kv-cache-tokens=256")
    return lambda *flags: Peer(launch.worker(model, *small, "--metrics-port=0", *flags))


def turn(prompt, **fields):
    message = history(0, **fields)
    message.prompt[:] = prompt
    return message


def test_the_next_turn_reuses_the_reply_after_a_restart_and_a_move_at_another_tp(start, tmp_path):
    on_disk = f"--kv-dir={tmp_path / 'kv'}"
    before = start(on_disk)
    # It is longer than the pool would hold if every layer kept every row.
    first = request(300, max_tokens=60)
    prompt = [*first.prompt, *before.generate(first).ids, 5]
    cold = before.generate(turn(prompt, bypass_cache=True))
    stop(before)

    after = start(on_disk, "--tp=2")
    warm = after.generate(turn(prompt))
    assert (warm.cached_tokens, warm.tokens) == (352, cold.tokens)
    assert after.metrics()['cached_tokens_total{tier="disk"}'] == 352

    source = pb.PrefixSource(address=after.server.address, tokens=352)
    moved = start().generate(turn(prompt, prefix_source=source))
    assert (moved.cached_tokens, moved.tokens) == (352, cold.tokens)


def test_a_system_prompt_is_reused_from_the_third_chat_on(start):
    peer = start()
    chats = [[*range(100), *[101 + chat] * 90] for chat in range(4)]
    answers = [peer.generate(turn(prompt)) for prompt in chats]
    assert [answer.cached_tokens for answer in answers] == [0, 0, 96, 96]
    assert answers[3].tokens == peer.generate(turn(chats[3], bypass_cache=True)).tokens


def test_a_turn_goes_to_the_worker_that_can_resume_it(start, launch):
    rows_only, resumable = (start("--kv-transfer=false", "--kv-cache-tokens=1024") for _ in "ab")
    tenant = {"tenant": "default"}
    rows_only.generate(request(400, **tenant))
    resumable.generate(request(100, max_tokens=1, **tenant))
    client = launch.scheduler([rows_only.server, resumable.server]).client()
    wait_until(lambda: sum(w.kv_cached_tokens > 0 for w in client.workers()) == 2, "both are known")

    answer = client.generate(tokens={"ids": request(250).prompt}, max_tokens=1)
    assert (answer.finish.worker, answer.start.cached_tokens) == (resumable.server.address, 96)
