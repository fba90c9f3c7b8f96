"""Adapters that peft wrote, judged by peft as test_accuracy.py judges models by transformers."""

import dataclasses
import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.devices import on_every_device
from support.judge import (
    ALLOWED_RATIO,
    OWN_QUESTIONS,
    Judge,
    edit_tensors,
    logits_of,
    write_with_transformers,
)
from support.programs import ROOT, run
from support.quantise import to_fp8, to_int4, to_nvfp4, write_quantised

PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
# Three quarters of a head turn, for which the rows of the fused projection are reordered.
PHI = {"hidden_size": 384, "pad_token_id": 0, "partial_rotary_factor": 0.75}
PHI |= {"initializer_range": 0.06, "sliding_window": 19}
# In the second layer, one projection makes both the keys and the values.
GEMMA4 = {"layer_types": ["sliding_attention", "full_attention"], "attention_k_eq_v": True}
GEMMA4 |= {"head_dim": 256, "global_head_dim": 256, "num_global_key_value_heads": 1}
GEMMA4 |= {"hidden_size_per_layer_input": 0, "sliding_window": 19}
HYBRID = {"full_attention_interval": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
HYBRID |= {"initializer_range": 0.06}

# Name: the family, changes to the tiny config, and the adapter's config.
CASES = {
    "every-projection": ("llama", {}, {"target_modules": "all-linear", "r": 128}),
    "patterns": (
        "qwen2",
        {},
        {
            "target_modules": PROJECTIONS,
            "exclude_modules": ["layers.1.self_attn.k_proj"],
            "use_rslora": True,
            # The first key that matches counts, and peft sorts the keys when it saves them.
            "rank_pattern": {"^model.layers.0.mlp.up_proj": 3, "up_proj|v_proj": 20},
            "alpha_pattern": {r"layers\.1\..*\.(?!q)\w+": 3},
        },
    ),
    "one-layer": (
        "olmo2",
        {},
        {"target_modules": PROJECTIONS, "layers_to_transform": [1], "layers_pattern": "layers"},
    ),
    "hybrid": ("qwen3_5_text", HYBRID, {"target_modules": "all-linear"}),
    "fused": ("phi3", PHI, {"target_modules": r".*\.(qkv|gate_up|o)_proj", "lora_alpha": 4}),
    "keys-as-values": ("gemma4_text", GEMMA4, {"target_modules": PROJECTIONS}),
}


class PeftJudge(Judge):
    def __init__(self, name, folder, adapter):
        self.adapter = adapter
        super().__init__(name, folder, OWN_QUESTIONS[-2:])

    def load(self, dtype):
        base = super().load(dtype)
        return peft.PeftModel.from_pretrained(base, self.adapter, autocast_adapter_dtype=False)

    def our_logits(self, device, scratch, folder=None):
        mode = f"adapter={folder or self.adapter}"
        return logits_of(self.folder, self.prompts, device, scratch, mode).reshape(self.truth.shape)


def save_adapter(model, folder, settings):
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    torch.manual_seed(1)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    peft.get_peft_model(base, config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def judges(tmp_path_factory):
    made = {}
    for name, (family, changes, settings) in CASES.items():
        model = tmp_path_factory.mktemp(name)
        write_with_transformers(model, family, "bfloat16", "1GB", changes)
        edit_tensors(model, "q_norm.weight", lambda gain: gain / 8)  # Gemma 4 has no other scale.
        made[name] = PeftJudge(name, model, save_adapter(model, model / "adapter", settings))
    return made


@on_every_device
@pytest.mark.parametrize("name", CASES)
def test_logits_are_as_accurate_as_pefts_in_bf16(judges, name, device, tmp_path):
    assert judges[name].ratio(device, tmp_path) <= ALLOWED_RATIO


@on_every_device
@pytest.mark.parametrize("quantise", [to_fp8, to_nvfp4, to_int4])
def test_a_quantised_model_takes_an_adapter_as_accurately(judges, quantise, device, tmp_path):
    plain = judges["every-projection"]
    narrow, wide = write_quantised(plain.folder, tmp_path, quantise)
    judge = PeftJudge(quantise.__name__, wide, plain.adapter)
    judge.folder = narrow
    assert judge.ratio(device, tmp_path) <= ALLOWED_RATIO


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("every-projection", {"lora_alpha": 0}),
        ("patterns", {"use_rslora": False}),
        ("patterns", {"alpha_pattern": {}}),
        ("one-layer", {"lora_alpha": 7}),
        ("fused", {"lora_alpha": 3}),
        ("keys-as-values", {"alpha_pattern": {"layers.1.self_attn.k_proj": 4}}),
    ],
)
def test_the_judge_notices_a_wrong_scale(judges, name, change, tmp_path):
    wrong = shutil.copytree(judges[name].adapter, tmp_path / "wrong")
    config = wrong / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | change))
    assert judges[name].ratio("cpu", tmp_path, wrong) > 1.5 * ALLOWED_RATIO


def test_every_key_that_peft_has_is_documented():
    manual = (ROOT / "docs/reference/adapters.md").read_text()
    assert [
        f.name for f in dataclasses.fields(peft.LoraConfig) if f"`{f.name}`" not in manual
    ] == []


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"lora_bias": True}, "lora_bias"),
        ({"bias": "all"}, "bias is not supported"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": ["lm_head"]}, "lm_head"),
        ({"trainable_token_indices": [3]}, "trainable_token_indices"),
        ({"alora_invocation_tokens": [3]}, "alora_invocation_tokens"),
    ],
)
def test_what_peft_can_write_and_is_not_supported_is_refused(judges, settings, named, tmp_path):
    model = judges["patterns"].folder
    adapter = save_adapter(model, tmp_path, {"target_modules": ["q_proj"]} | settings)
    result = run("dump_logits", model, "cpu", tmp_path / "logits", f"adapter={adapter}")
    assert result.returncode == 1
    assert named in result.stderr


@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model."])
def test_a_missing_layer_is_noticed_under_the_names_of_a_model_with_a_tower(
    judges, prefix, tmp_path
):
    model = shutil.copytree(judges["hybrid"].folder, tmp_path / "model")
    text = json.loads((model / "config.json").read_bytes())
    (model / "config.json").write_text(json.dumps({"model_type": "qwen3_5", "text_config": text}))
    config, weights = (
        model / "adapter/adapter_config.json",
        model / "adapter/adapter_model.safetensors",
    )
    targets = {"target_modules": prefix + r".*\.up_proj"}
    config.write_text(json.dumps(json.loads(config.read_bytes()) | targets))
    factors = {
        name.replace("model.layers.", prefix + "layers."): tensor.clone()
        for name, tensor in load_file(weights).items()
    }

    def errors_with_only(part):
        save_file({name: tensor for name, tensor in factors.items() if part in name}, weights)
        result = run("dump_logits", model, "cpu", tmp_path / "logits", f"adapter={config.parent}")
        return result.stderr if result.returncode else None

    assert errors_with_only("mlp.up_proj") is None
    assert f"{prefix}layers.1.mlp.up_proj, which has no tensors" in errors_with_only(
        "0.mlp.up_proj"
    )
