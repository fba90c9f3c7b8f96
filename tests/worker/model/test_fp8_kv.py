"""--kv-dtype fp8, on models with seeded weights."""

import json

import pytest
from support import checkpoints
from support.devices import on_every_device
from support.histories import cramped_worker, history, stop
from support.programs import ROOT, run

DENSE = checkpoints.tiny_config("qwen3", num_key_value_heads=2, head_dim=128)
LATENT_WITH_MTP = json.loads((ROOT / "tests/bench/shapes/glm-5.2/config.json").read_text()) | {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "vocab_size": checkpoints.TOKENIZER_SIZE,
    "num_attention_heads": 4,
    "q_lora_rank": 64,
    "index_topk": 24,
    "first_k_dense_replace": 1,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
}
both_kinds = pytest.mark.parametrize("config", [DENSE, LATENT_WITH_MTP], ids=["dense", "latent"])


def written(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@on_every_device
@both_kinds
def test_every_bit_is_the_same_cached_batched_and_on_two_ranks(config, device, tmp_path):
    model = [f"--model={written(tmp_path, config)}", "--random-weights", "--kv-dtype=fp8"]
    ranks = ["--tp=2", "--share-gpu"] if device == "cuda" else ["--tp=2"]
    result = run("reprise", "verify", *model, f"--device={device}", *ranks)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 2" in result.stdout


@on_every_device
@both_kinds
def test_its_chunks_are_its_own_half_as_large_and_come_back(config, device, launch, tmp_path):
    model, store = written(tmp_path, config), tmp_path / "kv"

    def answer(kv_dtype):
        flags = [f"--device={device}", f"--kv-dir={store}", "--kv-host-gb=0.05", "--draft=off"]
        worker = cramped_worker(launch, model, "--random-weights", f"--kv-dtype={kv_dtype}", *flags)
        reply = worker.generate(history(0))
        stop(worker)
        return reply

    wide, cold, warm = map(answer, ["bf16", "fp8", "fp8"])
    assert (cold.cached_tokens, warm.cached_tokens) == (0, 192)
    assert warm.tokens == cold.tokens != wide.tokens
    narrow_bytes, wide_bytes = sorted({file.stat().st_size for file in store.glob("*.kv")})
    header_and_padding = 2 * 4096
    assert wide_bytes / (narrow_bytes - header_and_padding) > 1.98
