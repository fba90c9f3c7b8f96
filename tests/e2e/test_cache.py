"""What real workers reuse, what they say that they reused, and that it changes no answer."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import checkpoints
from support.client import chat
from support.http_client import COMPLETIONS, fetch
from support.programs import wait_until
from support.public_data import DATA, where_present
from support.worker_peer import Peer

CHUNK = 16
WORKER_FLAGS = [f"--chunk-tokens={CHUNK}", "--threads=1"]
SEEDED = {"sampling": {"temperature": 0.9, "seed": 7}, "ignore_eos": True}

# Like Qwen3's, it prints the present turn as it will never print a past one.
THINKING_TEMPLATE = (
    checkpoints.CHAT_TEMPLATE + "{{ '<think>\\n\\n</think>\\n\\n' if not enable_thinking }}"
)


@pytest.fixture(scope="module")
def client(launch_for_module, tiny_model):
    return launch_for_module.serve(tiny_model, *WORKER_FLAGS).client()


def ids(seed, count):
    return random.Random(seed).choices(range(3, checkpoints.TOKENIZER_SIZE), k=count)


def common_chunks(one, other):
    """In tokens."""
    return len(os.path.commonprefix([list(one), list(other)])) // CHUNK * CHUNK


@pytest.mark.parametrize("length", [1, CHUNK - 1, CHUNK, CHUNK + 1, 4 * CHUNK])
def test_a_prompt_has_its_cold_digest_at_every_length_of_hit(client, length):
    prompt = ids(length, length)
    request = {"tokens": {"ids": prompt}, "max_tokens": 4, **SEEDED}
    cold = client.generate(**request, bypass_cache=True)
    for known in range(length + 1):
        salt = f"{length}/{known}"
        client.generate(tokens={"ids": [*prompt[:known], 0]}, max_tokens=1, cache_salt=salt)
        warm = client.generate(**request, cache_salt=salt)
        assert warm.finish.cached_tokens == min(known, length - 1) // CHUNK * CHUNK
        assert warm.digest == cold.digest


def test_a_reply_that_tokenizes_to_other_ids_is_reused_by_its_ids_and_never_swapped_in(client):
    def encode(text):
        return list(client.tokenize(text=text).tokens)

    question = "When the weather turned, she lit the lamp early and waited for the boats: " * 2
    (letter,) = encode("e")
    forced = {"logit_bias": {letter: 100}, "temperature": 0}
    first = client.generate(text=question, max_tokens=60, sampling=forced)
    assert first.token_ids == [letter] * 60 != encode(first.text)
    computed = encode(question) + first.token_ids[:-1]

    digests = set()
    text = question + first.text + "?"
    by_ids = encode(question) + first.token_ids + encode("?")
    for prompt, tokens in [({"text": text}, encode(text)), ({"tokens": {"ids": by_ids}}, by_ids)]:
        warm = client.generate(**prompt, max_tokens=4, **SEEDED)
        cold = client.generate(tokens={"ids": tokens}, max_tokens=4, bypass_cache=True, **SEEDED)
        assert warm.finish.cached_tokens == common_chunks(computed, tokens) > 0
        assert warm.digest == cold.digest
        digests.add(warm.digest)
    assert common_chunks(computed, by_ids) > common_chunks(computed, encode(text))
    assert len(digests) == 2


def own_chats():
    return THINKING_TEMPLATE, [(f"Tell me story {i}. " * (3 + i), "Go on.") for i in range(6)]


def mt_bench_with_qwen3():
    rows = (DATA / "conversations" / "mt_bench_question.jsonl").read_text().splitlines()
    template = (DATA / "chat_templates" / "Qwen-Qwen3-0.6B.jinja").read_text()
    return template, [json.loads(row)["turns"] for row in rows[::5]]


@pytest.mark.parametrize("source", [own_chats, *where_present(mt_bench_with_qwen3)])
def test_a_second_turn_goes_home_and_reuses_all_that_the_template_kept(launch, tmp_path, source):
    template, chats = source()
    model = checkpoints.write_checkpoint(tmp_path, chat_template=template)
    client = launch.serve(model, *WORKER_FLAGS, "--workers=2", "--warm-ahead=false").client()
    homes = set()
    for number, (question, follow_up) in enumerate(chats):
        for thinking in (True, False):
            arguments = {"template_arguments": json.dumps({"enable_thinking": thinking})}
            common = {"max_tokens": 20, "cache_salt": f"{number}/{thinking}", **SEEDED}
            opening = chat(question) | arguments
            first = client.generate(chat=opening, **common)
            history = chat(question, first.text, follow_up) | arguments
            second = client.generate(chat=history, **common)

            before, after = (client.tokenize(chat=turn) for turn in (opening, history))
            assert after.prompt.startswith(before.prompt) == thinking
            computed = [*before.tokens, *first.token_ids[:-1]]
            assert second.finish.cached_tokens == common_chunks(computed, after.tokens) > 0
            assert second.finish.worker == first.finish.worker
            homes.add(first.finish.worker)
    assert len(homes) == 2


def test_after_preemptions_every_count_of_cached_tokens_is_the_first_hit(launch, tiny_model):
    worker = launch.worker(tiny_model, *WORKER_FLAGS, "--kv-cache-tokens=320", "--metrics-port=0")
    server, prompt = launch.scheduler([worker]), ids(1, 20)
    client = server.client()
    body = {"prompt": prompt, "max_tokens": 200, "ignore_eos": True}
    reported = []

    def over_grpc():
        reply = client.generate(tokens={"ids": prompt}, max_tokens=200, ignore_eos=True)
        assert reply.start.cached_tokens == reply.finish.cached_tokens
        return reply.finish.cached_tokens

    def unary():
        usage = fetch(server, COMPLETIONS, body).json["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    def streamed():
        options = {"stream": True, "stream_options": {"include_usage": True}}
        usage = fetch(server, COMPLETIONS, body | options).events[-2]["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    def preempted_three_times():
        with ThreadPoolExecutor(6) as pool:
            reported.extend(pool.map(lambda ask: ask(), [over_grpc, unary, streamed] * 2))
        return Peer(worker).metrics()["preemptions_total"] >= 3

    client.generate(tokens={"ids": prompt}, max_tokens=1)
    wait_until(preempted_three_times, "replies have been preempted")
    assert set(reported) == {CHUNK}
    total = (
        f'reprise_scheduler_cached_tokens_total{{model="tiny",tenant="default"}} {sum(reported)}'
    )
    assert total in fetch(server, "/metrics").text.splitlines()
    assert Peer(worker).metrics()['cached_tokens_total{tier="device"}'] == sum(reported)
