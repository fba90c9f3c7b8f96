import json

import pytest
from support.programs import run
from support.public_data import DATA, where_present
from support.traces import write_chats, write_questions_on_documents


def simulate(trace, *flags):
    result = run("reprise", "simulate", "--trace", trace, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def two_turns(tmp_path):
    lines = [
        {"timestamp": 0, "input_length": 1100, "output_length": 9, "hash_ids": [1, 2, 3]},
        {"timestamp": 5000, "input_length": 2000, "output_length": 9, "hash_ids": [1, 2, 4, 5]},
    ]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return tmp_path / "trace.jsonl"


def test_a_second_turn_is_warm_unless_routing_ignores_the_cache(two_turns):
    result = simulate(two_turns, "--workers=2")
    assert (result["reuse"], result["cold_tokens_by_worker"]) == (1024 / 3100, [2076, 0])
    assert simulate(two_turns, "--workers=2", "--routing=round-robin")["reuse"] == 0
    assert "33.0%" in run("reprise", "simulate", "--trace", two_turns).stdout


def test_a_turn_that_moves_fetches_its_prefix_where_that_beats_computing(two_turns):
    flags = ["--workers=2", "--routing=round-robin", "--kv-transfer", "--prefill-rate=1000"]
    fast = simulate(two_turns, *flags, "--peer-rate=2048")
    assert (fast["cached_tokens"], fast["peer_tokens"]) == (1024, 1024)
    assert fast["mean_first_token_seconds"] == pytest.approx((1.1 + 0.5 + 0.976) / 2)
    slow = simulate(two_turns, *flags, "--peer-rate=512")
    assert (slow["cached_tokens"], slow["peer_tokens"]) == (0, 0)
    assert slow["mean_first_token_seconds"] == pytest.approx((1.1 + 2) / 2)


def test_each_tier_gives_what_the_one_above_has_lost_unless_it_is_too_slow(tmp_path):
    turns = [([1, 2, 3, 4], 0), ([5, 6, 7, 8], 5000), ([1, 2, 3, 4], 10000)]
    lines = [
        {"timestamp": at, "input_length": 2000, "output_length": 1, "hash_ids": ids}
        for ids, at in turns
    ]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = [
        "--workers=1",
        "--kv-cache-tokens=1536",
        "--kv-host-tokens=512",
        "--kv-disk-tokens=2560",
    ]
    for rate, from_disk in [(60000, 512), (1000, 0)]:
        result = simulate(tmp_path / "trace.jsonl", *flags, f"--disk-rate={rate}")
        assert (result["host_tokens"], result["disk_tokens"]) == (512, from_disk)
        assert result["cached_tokens"] == 512 + from_disk


def test_mistakes_are_named(two_turns):
    assert (
        "--workers is 0" in run("reprise", "simulate", "--trace", two_turns, "--workers=0").stderr
    )
    two_turns.write_text('{"timestamp": "noon"}')
    result = run("reprise", "simulate", "--trace", two_turns)
    assert result.returncode == 1
    assert 'trace.jsonl: line 1: timestamp is "noon"' in result.stderr


def mooncake_conversation(_):
    return DATA / "traces/mooncake_conversation.jsonl"


def mooncake_synthetic(_):
    return DATA / "traces/mooncake_synthetic.jsonl"


# On chats a fleet does better, because it favours the conversations that have come back.
@pytest.mark.parametrize(
    ("source", "least"),
    [
        (write_chats, 1.05),
        (write_questions_on_documents, 0.95),
        *where_present((mooncake_conversation, 1.05), (mooncake_synthetic, 0.95)),
    ],
)
def test_a_fleet_does_as_well_as_one_pooled_cache(tmp_path, source, least):
    result = simulate(source(tmp_path / "trace"), "--workers=8", "--kv-cache-tokens=450000")
    assert result["pooled_lru_reuse"] < 0.75 * result["unbounded_reuse"], "room must be short"
    assert result["reuse"] >= least * result["pooled_lru_reuse"]
    assert result["busiest_over_mean"] <= 1.15


@pytest.mark.parametrize(
    "source", [write_chats, write_questions_on_documents, *where_present(mooncake_conversation)]
)
def test_a_host_tier_four_times_the_device_gives_nearly_all_possible_reuse(tmp_path, source):
    result = simulate(source(tmp_path / "trace"), "--kv-host-tokens=1800000")
    assert result["reuse"] >= 0.92 * result["unbounded_reuse"]
