"""The Qwen hybrids against transformers, judged as test_accuracy.py judges the other families."""

import copy
import functools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import checkpoints
from support.devices import on_every_device
from support.judge import (
    ALLOWED_RATIO,
    ALLOWED_RATIO_WITH_SELECTION,
    OWN_QUESTIONS,
    Judge,
    edit_tensors,
    logits_of,
)
from support.programs import run
from support.quantise import to_fp8, write_quantised

# Heads have the published sizes, which are those that CUDA needs.
HYBRID = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "initializer_range": 0.06,
}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 192,
}
FAMILIES = {
    "qwen3_5_text": HYBRID | {"linear_num_value_heads": 6, "mtp_num_hidden_layers": 1},
    "qwen3_5_moe_text": HYBRID | EXPERTS | {"mtp_num_hidden_layers": 1},
    "qwen3_next": HYBRID | EXPERTS | {"mlp_only_layers": [0], "norm_topk_prob": False},
}
DENSE = "qwen3_5_text"


def make_model(family, **changes):
    fields = checkpoints.tiny_config(family, **FAMILIES[family] | changes)
    config = transformers.AutoConfig.for_model(**fields)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # Memories from a few positions to hundreds.
            parameter.data = torch.linspace(-5, -1, len(parameter))
        elif name.endswith("conv1d.weight"):
            torch.nn.init.normal_(parameter, 0, 0.5)
        elif parameter.ndim == 1:  # Ones and zeros would hide one that is dropped or misplaced.
            torch.nn.init.normal_(parameter, float(name.endswith("linear_attn.norm.weight")), 0.3)
    return model.eval()


class WithMtp(torch.nn.Module):
    """transformers has no MTP layer, but past its input that is a model of one attention layer."""

    def __init__(self, family):
        super().__init__()
        torch.manual_seed(0)
        self.main = make_model(family)
        one_layer = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
        self.block = make_model(family, **one_layer, mlp_only_layers=[])
        hidden = self.main.config.hidden_size
        self.fc = torch.nn.Linear(2 * hidden, hidden, bias=False)
        self.pre_fc_norm_embedding = copy.deepcopy(self.main.model.layers[0].input_layernorm)
        self.pre_fc_norm_hidden = copy.deepcopy(self.main.model.layers[1].input_layernorm)
        for parameter in self.parameters():  # The rotary frequencies stay in fp32.
            parameter.data = parameter.data.bfloat16()

    @torch.no_grad()
    def drafted_logits(self, tokens):
        """For each token but the first."""
        before = self.main.model(tokens[:, :-1], use_cache=False).last_hidden_state
        embedded = self.pre_fc_norm_embedding(self.main.model.embed_tokens(tokens[:, 1:]))
        joined = self.fc(torch.cat([embedded, self.pre_fc_norm_hidden(before)], dim=-1))
        drafted = self.block.model(inputs_embeds=joined, use_cache=False).last_hidden_state
        return self.main.lm_head(drafted)[..., : checkpoints.TOKENIZER_SIZE].float().numpy()

    def write(self, folder):
        self.block.save_pretrained(folder)
        mtp = {
            "mtp." + name.removeprefix("model.").removeprefix("language_model."): tensor.clone()
            for name, tensor in load_file(folder / "model.safetensors").items()
            if "embed_tokens" not in name and "lm_head" not in name
        }
        for name in ("fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            mtp[f"mtp.{name}.weight"] = getattr(self, name).weight.data
        self.main.save_pretrained(folder)
        save_file(load_file(folder / "model.safetensors") | mtp, folder / "model.safetensors")
        checkpoints.write_text_files(folder)
        return folder


@pytest.fixture(scope="module")
def judge_of(tmp_path_factory):
    @functools.cache
    def judge(family):
        folder = WithMtp(family).write(tmp_path_factory.mktemp(family))
        # The longest is many blocks of the recurrence, and more than one step.
        return Judge(family, folder, OWN_QUESTIONS[-2:])

    return judge


@on_every_device
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_as_accurate_as_bf16(judge_of, family, device, tmp_path):
    judge = judge_of(family)
    assert len(judge.prompts[-1]) > 256
    if family == DENSE:
        assert judge.ratio(device, tmp_path) <= ALLOWED_RATIO
    else:
        assert max(judge.ratios_with_selection(device, tmp_path)) <= ALLOWED_RATIO_WITH_SELECTION


def close_the_gates(queries):
    heads = queries.unflatten(0, (-1, 2, HYBRID["head_dim"])).clone()
    heads[:, 1] = 0
    return heads.flatten(0, 2)


@pytest.mark.parametrize(
    ("family", "tensor", "change"),
    [
        (DENSE, "A_log", lambda rates: rates + 0.2),
        (DENSE, "dt_bias", lambda biases: biases.roll(1)),
        (DENSE, "conv1d.weight", lambda taps: taps.flip(-1)),
        (DENSE, "q_proj.weight", close_the_gates),
        (DENSE, "k_norm.weight", lambda gain: gain.roll(32)),
        ("qwen3_next", "A_log", lambda rates: rates + 0.5),
        ("qwen3_next", "shared_expert_gate.weight", torch.zeros_like),
    ],
)
def test_a_planted_fault_exceeds_the_bound(judge_of, family, tensor, change, tmp_path):
    judge = judge_of(family)
    faulty = shutil.copytree(judge.folder, tmp_path / "faulty")
    edit_tensors(faulty, tensor, change)
    assert min(judge.ratios_with_selection("cpu", tmp_path, faulty)) > 2 * ALLOWED_RATIO


@on_every_device
@pytest.mark.parametrize("family", [DENSE, "qwen3_next"])
def test_the_mtp_layer_is_as_accurate_as_bf16(judge_of, family, device, tmp_path):
    judge = judge_of(family)
    prompt = judge.prompts[0]
    ours = logits_of(judge.folder, [prompt], device, tmp_path, "mtp")
    narrow = WithMtp(family)
    # dump_logits keeps the model from the last four tokens.
    tokens = torch.tensor([prompt[:-3]])
    truth = copy.deepcopy(narrow).float().drafted_logits(tokens)[0]

    def error(logits):
        return np.median(np.sqrt(np.square(logits - truth).mean(axis=-1)))

    ours = ours.reshape(len(prompt) - 1, -1)[: len(truth)]
    assert error(ours) <= ALLOWED_RATIO_WITH_SELECTION * error(narrow.drafted_logits(tokens)[0])


@on_every_device
def test_fp8_beside_bf16_rates_gives_the_bits_of_its_widened_copy(judge_of, device, tmp_path):
    judge = judge_of(DENSE)
    kept = ("in_proj_a.weight", "in_proj_b.weight", "conv1d.weight")
    narrow, wide = write_quantised(judge.folder, tmp_path, to_fp8, kept)
    logits = judge.our_logits(device, tmp_path, narrow)
    assert logits.tobytes() == judge.our_logits(device, tmp_path, wide).tobytes()
    assert np.corrcoef(logits.ravel(), judge.truth.ravel())[0, 1] > 0.9


def test_a_checkpoint_with_a_tower_serves_its_text_model(judge_of, tmp_path):
    judge = judge_of(DENSE)
    whole = shutil.copytree(judge.folder, tmp_path / "whole")
    text = json.loads((whole / "config.json").read_bytes())
    (whole / "config.json").write_text(json.dumps({"model_type": "qwen3_5", "text_config": text}))
    tensors = {
        name.replace("model.language_model.", "model.").replace(
            "model.", "model.language_model."
        ): t
        for name, t in load_file(whole / "model.safetensors").items()
    }
    save_file(
        tensors | {"model.visual.pos_embed.weight": torch.ones(2)}, whole / "model.safetensors"
    )
    result = run("dump_logits", whole, "cpu", tmp_path / "unread", stdin="")
    assert (result.returncode, result.stderr) == (0, "")
    logits = judge.our_logits("cpu", tmp_path, whole)
    assert logits.tobytes() == judge.our_logits("cpu", tmp_path).tobytes()

    # As a fine-tune of its text alone is saved.
    tuned = tmp_path / "tuned"
    transformers.AutoModelForCausalLM.from_pretrained(whole).save_pretrained(tuned)
    checkpoints.write_text_files(tuned)
    assert json.loads((tuned / "config.json").read_bytes())["model_type"] == DENSE
    assert "model.language_model.norm.weight" in load_file(tuned / "model.safetensors")
    assert judge.our_logits("cpu", tmp_path, tuned).tobytes() == logits.tobytes()


@on_every_device
@pytest.mark.parametrize("family", FAMILIES)
def test_every_bit_is_the_same_cached_batched_drafted_restored_and_on_four_ranks(
    family, device, tmp_path
):
    # CUDA needs the published sizes of heads, which are slow on a CPU.
    small = {"head_dim": 16, "linear_key_head_dim": 16, "linear_value_head_dim": 24}
    sizes = FAMILIES[family] | (small if device == "cpu" else {})
    config = checkpoints.tiny_config(family, **sizes)
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = [f"--model={tmp_path}", "--random-weights", f"--device={device}", "--tp=4"]
    if device == "cuda":
        flags.append("--share-gpu")
    result = run("reprise", "verify", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout
    assert "MTP drafts" in result.stdout


@on_every_device
@pytest.mark.parametrize("kv_dtype", ["bf16", "fp8"])
def test_pages_that_held_states_serve_for_rows_with_the_same_bits(kv_dtype, device, tmp_path):
    """With the published sizes of heads, which CUDA needs."""
    (tmp_path / "config.json").write_text(
        json.dumps(checkpoints.tiny_config(DENSE, **FAMILIES[DENSE]))
    )
    flags = (f"--model={tmp_path}", "--random-weights", f"--kv-dtype={kv_dtype}")
    ranks = ["--tp=4", "--share-gpu"] if device == "cuda" else []
    result = run("reprise", "verify", *flags, f"--device={device}", *ranks)
    assert result.returncode == 0, result.stdout + result.stderr
