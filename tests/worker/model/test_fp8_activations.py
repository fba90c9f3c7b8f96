"""--activations fp8, on models with seeded weights."""

import json

import pytest
from support.devices import on_every_device
from support.programs import run

DENSE = {
    "model_type": "qwen3",
    "vocab_size": 300,
    "hidden_size": 256,
    "intermediate_size": 640,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 1024,
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
}
EXPERTS = DENSE | {
    "model_type": "qwen3_moe",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 384,
}
FP8 = ["--random-weights", "--activations=fp8"]


def written(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@on_every_device
@pytest.mark.parametrize("config", [DENSE, EXPERTS], ids=["dense", "experts"])
def test_every_bit_is_the_same_cached_batched_and_on_four_ranks(config, device, tmp_path):
    ranks = ["--tp=4", "--share-gpu"] if device == "cuda" else ["--tp=4"]
    model = f"--model={written(tmp_path, config)}"
    result = run("reprise", "verify", model, f"--device={device}", *ranks, *FP8)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout


def test_it_has_a_fingerprint_and_answers_of_its_own(launch, tmp_path):
    replies = []
    for flags in (["--random-weights"], FP8):
        scheduler = launch.scheduler([launch.worker(written(tmp_path, DENSE), *flags)])
        fields = {"tokens": {"ids": [5, 6, 7]}, "max_tokens": 1, "sampling": {"temperature": 0}}
        replies.append(scheduler.client().generate(**fields))
    plain, rounded = replies
    assert plain.start.fingerprint != rounded.start.fingerprint
    assert plain.finish.digest != rounded.finish.digest


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DENSE | {"quantization_config": None}, "has no FP8 weights"),
        (DENSE | {"head_dim": 64}, "inside a block of 128"),
    ],
)
def test_it_is_refused_where_it_could_not_be_honoured(config, message, tmp_path):
    result = run("reprise-worker", f"--model={written(tmp_path, config)}", "--device=cpu", *FP8)
    assert result.returncode != 0
    assert message in result.stderr
