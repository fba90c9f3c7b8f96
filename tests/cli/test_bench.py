import json
import shutil

import pytest
from support.programs import run


@pytest.fixture(scope="module")
def service(launch_for_module, tiny_model):
    return launch_for_module.serve(tiny_model)


def bench(service, *flags):
    return run("reprise", "bench", f"--address={service.address}", "--max-tokens=8", *flags)


def measure(service, *flags):
    result = bench(service, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def lines(path, *objects):
    """Saved as some editors would: with a byte-order mark and CRLF."""
    path.write_text("\ufeff" + "".join(json.dumps(each) + "\r\n" for each in objects))
    return path


SMALL = ["--conversations=4", "--system-words=20", "--message-words=20", "--temperature=1"]


def test_made_up_chats_give_one_digest_however_they_are_run(service):
    warm = measure(service, *SMALL, "--concurrency=4")
    assert (warm["requests"], warm["failed"], warm["completion_tokens"]) == (12, 0, 96)
    assert 0.3 < warm["reuse"] == warm["cached_tokens"] / warm["prompt_tokens"]
    for name in ("ttft_ms", "tbt_ms", "request_ms"):
        times = warm[name]
        assert 0 <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
        assert 0 < times["mean"] <= times["max"] <= 1000 * warm["duration_s"]

    cold = measure(service, *SMALL, "--concurrency=1", "--bypass-cache")
    assert (cold["reuse"], cold["digest"]) == (0, warm["digest"])
    assert measure(service, *SMALL, "--seed=2")["digest"] != warm["digest"]
    assert warm["digest"][:16] in bench(service, *SMALL).stdout


def test_a_model_without_a_tokenizer_is_sent_ids(launch, tiny_model, tmp_path):
    shutil.copy(tiny_model / "config.json", tmp_path)
    server = launch.serve(tmp_path, "--random-weights")
    shape = ["--conversations=1", "--turns=2", "--system-words=100", "--message-words=30"]
    result = measure(server, *shape)
    assert (result["prompt_tokens"], result["cached_tokens"]) == (130 + 168, 128)


def test_questions_from_a_file(service, tmp_path):
    path = lines(tmp_path / "q.jsonl", {"turns": ["a", "b"]}, {"turns": ["c"]}, {"turns": ["d"]})
    assert measure(service, f"--questions={path}")["requests"] == 4
    assert measure(service, f"--questions={path}", "--conversations=2")["requests"] == 3

    result = bench(service, f"--questions={lines(path, {'turns': ['a']}, {'turns': 'b'})}")
    assert result.returncode == 1
    assert "q.jsonl:2" in result.stderr


def test_a_trace_shares_its_blocks_and_keeps_its_times(service, tmp_path):
    path = lines(
        tmp_path / "trace.jsonl",
        {"timestamp": 0, "input_length": 1100, "output_length": 16, "hash_ids": [1, 2, 3]},
        {"timestamp": 1, "input_length": 40, "output_length": 99999, "hash_ids": [5]},
        {"timestamp": 3000, "input_length": 1024, "output_length": 8, "hash_ids": [1, 4]},
    )
    result = measure(
        service, f"--trace={path}", "--block-tokens=128", "--speed=10", "--concurrency=1"
    )
    assert (result["requests"], result["too_long"], result["completion_tokens"]) == (2, 1, 6)
    assert (result["prompt_tokens"], result["cached_tokens"]) == (275 + 256, 128)
    assert result["duration_s"] >= 0.3


def test_failures_are_counted_and_explained(service):
    result = bench(service, "--json", "--conversations=2", "--message-words=9000")
    assert result.returncode == 1
    assert json.loads(result.stdout)["failed"] == 2
    assert "2 requests failed" in result.stderr
    assert bench(service, "--concurrency=0").returncode == 2
