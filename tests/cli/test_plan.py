"""`reprise plan`, against published parameter counts and sums done here."""

import json

import pytest
from support.programs import ROOT, run

SHAPES = ROOT / "tests/bench/shapes"
GIB = 2**30


def plan(model, gibibytes, *flags):
    """By --tp: slices, weights, working, KV cache, KV tokens, context; or why it does not fit."""
    result = run("reprise", "plan", f"--model={model}", f"--gpu-memory={gibibytes}", *flags)
    assert result.returncode == 0, result.stderr
    rows = {}
    for line in result.stdout.splitlines()[3:]:
        numbers, _, shortfall = line.partition("does not fit: ")
        ranks, *values = map(float, numbers.split())
        rows[ranks] = shortfall or values
    return rows


@pytest.mark.parametrize("ranks", [1, 2, 4, 8, 16])
def test_llama_8b(ranks):
    slices, weights, working, cache, tokens, context = plan(SHAPES / "llama-3.1-8b", 79)[ranks]
    assert slices == max(4, ranks)
    # Sixteen ranks hold each of the eight KV heads twice.
    repeated = 32 * 2 * 1024 * 4096 if ranks == 16 else 0
    assert weights == pytest.approx(2 * (8_030_261_248 + repeated) / ranks / GIB, abs=0.06)
    assert 1 < working < 5
    assert weights + working + cache == pytest.approx(79, abs=0.16)
    token_bytes = 32 * 2 * max(8 // ranks, 1) * 128 * 2
    assert tokens * token_bytes / GIB == pytest.approx(cache, abs=0.1)
    assert context == 131072


def test_glm_in_nvfp4_fits_four_h200s_and_not_two(tmp_path):
    config = json.loads((SHAPES / "glm-5.2/config.json").read_bytes())
    config["quantization_config"] = {"quant_algo": "NVFP4"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    rows = plan(tmp_path, 139, "--draft=off")
    assert rows[2] == "the weights alone are too large"
    _, weights, _, cache, tokens, _ = rows[4]
    # The routed experts, at four bits and a scale of eight for every sixteen, are most of it.
    experts = 75 * 256 * 3 * 2048 * 6144 * 4.5 / 8 / 4 / GIB
    assert experts < weights < 1.2 * experts
    # Every rank holds every token's latents, and the index keys of 21 layers.
    assert tokens * 2 * (78 * 576 + 21 * 128) / GIB == pytest.approx(cache, abs=0.1)

    # The MTP layer has 9.95 billion weights in bf16. It adds a layer's cache, and 8 states a page.
    _, with_mtp, _, cache, tokens, _ = plan(tmp_path, 139)[4]
    assert 1 < (with_mtp - weights) / (2 * 9.95e9 / 4 / GIB) < 1.06
    token_bytes = 2 * (79 * 576 + 22 * 128 + 8 * 6144 / 64)
    assert tokens * token_bytes / GIB == pytest.approx(cache, abs=0.1)


@pytest.mark.parametrize(
    ("family", "floats"),
    [("deepseek_v3", (2**17 - 132 * 32) * 520), ("glm_moe_dsa", 2**26 - 2048 * 1024)],
)
def test_latent_attention_needs_more_working_memory_for_a_long_context(tmp_path, family, floats):
    """The floats are unmerged spans, or the scores of an indexer."""
    config = json.loads((SHAPES / "glm-5.2/config.json").read_bytes())
    if family == "deepseek_v3":
        config = {key: value for key, value in config.items() if not key.startswith("index_")}
    config |= {"model_type": family, "num_hidden_layers": 1, "first_k_dense_replace": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ["--draft=off", "--step-tokens=2048"]
    short, long = (plan(tmp_path, 79, *flags, f"--max-context={n}")[1] for n in (1024, 32768))
    cache, tokens = short[3:5]
    assert (tokens - long[4]) * cache * GIB / tokens == pytest.approx(4 * floats, rel=0.15)


def test_experts_need_working_memory_for_each_choice(tmp_path):
    """Eight more choices have their gated values, and a result for each of four slices."""
    config = json.loads((SHAPES / "qwen3-30b-a3b-24-layers/config.json").read_bytes())
    working = []
    for chosen in (8, 16):
        (tmp_path / "config.json").write_text(json.dumps(config | {"num_experts_per_tok": chosen}))
        working.append(plan(tmp_path, 79, "--step-tokens=16384")[1][2])
    expected = 16384 * 8 * (768 + 4 * 2048) * 2 / GIB
    assert working[1] - working[0] == pytest.approx(expected, abs=0.11)


def test_gpt_oss_has_its_experts_in_four_bits_and_a_quarter():
    experts = 24 * 32 * 3 * 2880 * 2880
    in_bf16 = 2 * 201088 * 2880 + 24 * 2880 * (2 * 4096 + 2 * 512)
    expected = (experts * 4.25 / 8 + 2 * in_bf16) / GIB
    assert plan(SHAPES / "gpt-oss-20b", 79)[1][1] == pytest.approx(expected, abs=0.08)


def test_says_why_a_model_does_not_fit():
    rows = plan(SHAPES / "llama-3.1-70b" / "config.json", 67)
    assert rows[1] == "the weights alone are too large"
    assert rows[2] == "no room for a step beside the weights"
    assert rows[4][-1] == 131072


def test_a_small_cache_shortens_the_context_unless_a_length_is_required():
    *_, tokens, context = plan(SHAPES / "llama-3.1-70b", 79)[2]
    assert context == tokens < 131072
    rows = plan(SHAPES / "llama-3.1-70b", 79, "--max-context=131072")
    assert rows[2] == "no room for a step and 131072 tokens of KV"


def test_bad_input_is_named(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"model_type": "gpt2"}))
    for flags, status, complaint in [
        ([f"--model={config}", "--gpu-memory=80"], 1, "gpt2"),
        ([f"--model={config}"], 2, "--gpu-memory is required"),
        ([f"--model={config}", "--gpu-memory=nan"], 2, "--gpu-memory is nan"),
        (["--gpu-memory=80"], 2, "--model is required"),
    ]:
        result = run("reprise", "plan", *flags)
        assert (result.returncode, complaint in result.stderr) == (status, True), result.stderr
