"""What real workers reuse of a model with recurrent layers."""

import json

import pytest
from support import checkpoints
from support.histories import history, stop
from support.programs import free_port, wait_until
from support.protos import worker as pb
from support.worker_peer import Peer, request


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A state is three pages, and its parts fall unevenly on four ranks."""
    folder = tmp_path_factory.mktemp("states")
    config = checkpoints.tiny_config(
        "qwen3_5_text",
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        linear_num_key_heads=3,
        linear_num_value_heads=6,
        linear_key_head_dim=32,
        linear_value_head_dim=24,
        mtp_num_hidden_layers=1,
    )
    (folder / "config.json").write_text(json.dumps(config))
    checkpoints.write_text_files(folder)
    return folder


@pytest.fixture
def start(launch, model):
    small = ("--random-weights", "--threads=1", "--chunk-tokens=16", "--step-tokens=32")

    def one(*flags, processes=1):
        flags = (*small, "--kv-cache-tokens=1024", "--metrics-port=0", *flags)
        if processes > 1:
            flags += (f"--tp={processes}", f"--leader=127.0.0.1:{free_port()}")
        for rank in range(1, processes):
            launch.worker(model, *flags, f"--rank={rank}", wait=False)
        return Peer(launch.worker(model, *flags))

    return one


def turn(prompt, **fields):
    message = history(0, **fields)
    message.prompt[:] = prompt
    return message


def test_the_next_turn_reuses_the_reply_after_a_restart_and_a_move_at_another_tp(start, tmp_path):
    on_disk = f"--kv-dir={tmp_path / 'kv'}"
    before = start(on_disk)
    first = request(300, max_tokens=60)
    prompt = [*first.prompt, *before.generate(first).ids, 5]
    cold = before.generate(turn(prompt, bypass_cache=True))
    stop(before)

    after = start(on_disk, processes=2)
    warm = after.generate(turn(prompt))
    assert (warm.cached_tokens, warm.tokens) == (352, cold.tokens)
    assert after.metrics()['cached_tokens_total{tier="disk"}'] == 352

    source = pb.PrefixSource(address=after.server.address, tokens=352)
    moved = start("--tp=4", "--draft=off").generate(turn(prompt, prefix_source=source))
    assert (moved.cached_tokens, moved.tokens) == (352, cold.tokens)


def test_a_system_prompt_is_reused_from_the_third_chat_on(start):
    peer = start()
    chats = [[*range(100), *[101 + chat] * 90] for chat in range(4)]
    answers = [peer.generate(turn(prompt)) for prompt in chats]
    assert [answer.cached_tokens for answer in answers] == [0, 0, 96, 96]
    assert answers[3].tokens == peer.generate(turn(chats[3], bypass_cache=True)).tokens


def test_a_turn_goes_to_the_worker_that_can_resume_it(start, launch):
    rows_only, resumable = (start("--kv-transfer=false") for _ in "ab")
    tenant = {"tenant": "default"}
    rows_only.generate(request(180, **tenant))
    resumable.generate(request(100, max_tokens=1, **tenant))
    client = launch.scheduler([rows_only.server, resumable.server]).client()
    wait_until(lambda: sum(w.kv_cached_tokens > 0 for w in client.workers()) == 2, "both are known")

    answer = client.generate(tokens={"ids": request(150).prompt}, max_tokens=1)
    assert (answer.finish.worker, answer.start.cached_tokens) == (resumable.server.address, 96)
