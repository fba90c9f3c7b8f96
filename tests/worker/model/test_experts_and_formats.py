"""GLM-5 and Qwen3-MoE against transformers, and FP8 and NVFP4 against PyTorch."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.devices import on_every_device
from support.judge import ALLOWED_RATIO_WITH_SELECTION, Judge, edit_tensors, write_with_transformers
from support.programs import run
from support.quantise import to_fp8, to_nvfp4, write_quantised

QWEN_MOE = {
    "num_hidden_layers": 3,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 160,
    "head_dim": 128,
}
# The prompts are several times index_topk. The first and third layers select, and the others share.
GLM = {
    "num_hidden_layers": 4,
    "num_key_value_heads": 6,
    "q_lora_rank": 144,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "index_n_heads": 16,
    "index_head_dim": 128,
    "index_topk": 24,
    "indexer_types": ["full", "shared", "full", "shared"],
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 160,
    "rms_norm_eps": 1e-5,
    "initializer_range": 0.04,
}
VARIANTS = {
    "qwen3": ("qwen3", {"hidden_size": 160}),
    "qwen3-moe": ("qwen3_moe", QWEN_MOE | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", QWEN_MOE | {"mlp_only_layers": [1]}),
    "glm": ("glm_moe_dsa", GLM),
    # With no keys to swap the yardstick is much finer, so that a fault in one expert shows.
    "glm-all-keys": ("glm_moe_dsa", GLM | {"index_topk": 2048}),
}
EXPERTS = "model.layers.2.mlp.experts"


def set_router_biases(folder):
    """Near 34, as in the real model, where bf16 would lose their differences."""
    generator = torch.Generator().manual_seed(0)
    edit_tensors(
        folder,
        "e_score_correction_bias",
        lambda bias: 34 + 0.1 * torch.randn(bias.shape, generator=generator),
    )


@pytest.fixture(scope="module")
def judge_of(tmp_path_factory):
    judges = {}

    def judge(name):
        if name not in judges:
            family, changes = VARIANTS[name]
            folder = tmp_path_factory.mktemp(name)
            write_with_transformers(folder, family, "bfloat16", "1GB", changes)
            set_router_biases(folder)
            judges[name] = Judge(name, folder)
        return judges[name]

    return judge


@on_every_device
@pytest.mark.parametrize("name", ["qwen3-moe", "qwen3-moe-mixed", "glm", "glm-all-keys"])
def test_logits_are_as_accurate_as_bf16(judge_of, name, device, tmp_path):
    judge = judge_of(name)
    assert max(map(len, judge.prompts)) > 4 * GLM["index_topk"]
    assert max(judge.ratios_with_selection(device, tmp_path)) <= ALLOWED_RATIO_WITH_SELECTION


# Each fault is planted in a copy of the checkpoint, so that a correct decoder computes from the
# copy what a faulty one would from the original.


def lose_one_expert(folder):
    """The one that the router's bias favours, if it has one: others may hardly be chosen."""
    layer = "model.layers.2.mlp"
    bias = load_file(folder / "model.safetensors").get(f"{layer}.gate.e_score_correction_bias")
    expert = 1 if bias is None else int(bias.argmax())
    edit_tensors(folder, f"{layer}.experts.{expert}.down_proj.weight", torch.zeros_like)


def round_the_router_bias(folder):
    edit_tensors(folder, "e_score_correction_bias", torch.Tensor.bfloat16)


def select_the_worst_keys_in_one_layer(folder):
    edit_tensors(folder, "layers.2.self_attn.indexer.weights_proj.weight", torch.neg)


def keep_the_first_selection_throughout(folder):
    config = json.loads((folder / "config.json").read_bytes())
    config["indexer_types"][2] = "shared"
    (folder / "config.json").write_text(json.dumps(config))


@on_every_device
@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("qwen3-moe", lose_one_expert),
        ("glm-all-keys", lose_one_expert),
        ("glm-all-keys", round_the_router_bias),
        ("glm", select_the_worst_keys_in_one_layer),
        ("glm", keep_the_first_selection_throughout),
    ],
)
def test_a_planted_fault_exceeds_the_bound(judge_of, name, plant, device, tmp_path):
    judge = judge_of(name)
    faulty = shutil.copytree(judge.folder, tmp_path / "faulty")
    plant(faulty)
    assert max(judge.ratios_with_selection(device, tmp_path, faulty)) > ALLOWED_RATIO_WITH_SELECTION


@on_every_device
@pytest.mark.parametrize("quantise", [to_fp8, to_nvfp4])
@pytest.mark.parametrize(
    ("name", "kept"),
    # The first has slices that cut FP8's blocks, and the last a fused weight of two formats.
    [("qwen3", ()), ("qwen3-moe", ()), ("glm", ()), ("glm", ("indexer.wk.weight",))],
)
def test_quantised_weights_give_the_bits_of_what_pytorch_widens_them_to(
    judge_of, name, kept, quantise, device, tmp_path
):
    judge = judge_of(name)
    narrow, wide = write_quantised(judge.folder, tmp_path, quantise, kept)
    logits = judge.our_logits(device, tmp_path, narrow)
    assert logits.tobytes() == judge.our_logits(device, tmp_path, wide).tobytes()
    assert np.corrcoef(logits.ravel(), judge.truth.ravel())[0, 1] > 0.5


@pytest.mark.parametrize("name", ["qwen3-moe", "glm"])
def test_experts_that_transformers_stacks_give_the_same_bits(judge_of, name, tmp_path):
    judge = judge_of(name)
    stacked = shutil.copytree(judge.folder, tmp_path / "stacked")
    model = transformers.AutoModelForCausalLM.from_pretrained(judge.folder, dtype=torch.bfloat16)
    model.save_pretrained(stacked, save_original_format=False)
    assert f"{EXPERTS}.gate_up_proj" in load_file(stacked / "model.safetensors")
    expected = judge.our_logits("cpu", tmp_path)
    assert judge.our_logits("cpu", tmp_path, stacked).tobytes() == expected.tobytes()

    edit_tensors(stacked, f"{EXPERTS}.down_proj", lambda stack: stack.mT)
    assert f"{EXPERTS}.down_proj has the shape [8, 160, 96]" in complaint_about(stacked)


@pytest.mark.parametrize("size", [256, 160])
def test_stacked_fp8_experts_load_unless_gate_and_up_share_scales(size, tmp_path):
    changes = QWEN_MOE | {"moe_intermediate_size": size}
    write_with_transformers(tmp_path / "source", "qwen3_moe", "bfloat16", "1GB", changes)
    narrow, wide = write_quantised(tmp_path / "source", tmp_path, to_fp8)
    tensors = load_file(narrow / "model.safetensors")
    for suffix in ("", "_scale_inv"):
        for stack, parts in [("gate_up", ["gate", "up"]), ("down", ["down"])]:
            experts = [
                torch.cat([tensors.pop(f"{EXPERTS}.{e}.{p}_proj.weight{suffix}") for p in parts])
                for e in range(QWEN_MOE["num_experts"])
            ]
            tensors[f"{EXPERTS}.{stack}_proj{suffix}"] = torch.stack(experts)
    save_file(tensors, narrow / "model.safetensors")
    if size % 128:
        assert f"scales of {EXPERTS}.gate_up_proj" in complaint_about(narrow)
        return
    for folder in (narrow, wide):
        assert run("dump_logits", folder, "cpu", folder / "logits", stdin="5 6 7 8").returncode == 0
    assert (narrow / "logits").read_bytes() == (wide / "logits").read_bytes() != b""


def complaint_about(folder):
    result = run("dump_logits", folder, "cpu", folder / "logits", stdin="")
    assert result.returncode == 1
    return result.stderr


DOWN = "model.layers.1.mlp.down_proj.weight"


def with_nan(codes):
    codes.view(torch.uint8)[3, 5] = 0x7F
    return codes


@pytest.mark.parametrize(
    ("quantise", "suffix", "change", "message"),
    [
        (to_fp8, "", with_nan, "NaN"),
        (to_fp8, "_scale_inv", lambda scales: scales / 0, "or its scales"),
        (to_fp8, "_scale_inv", lambda scales: scales[:1], "has the shape [1, 3]"),
        (to_fp8, "_scale_inv", None, "only beside"),
        (to_nvfp4, "", lambda codes: codes[:, 1:], "has the shape"),
        (to_nvfp4, "_scale", with_nan, "NaN"),
        (to_nvfp4, "_scale", torch.Tensor.float, "must be F8_E4M3"),
        (to_nvfp4, "_scale_2", None, "lack"),
    ],
)
def test_a_bad_quantised_tensor_is_named(judge_of, quantise, suffix, change, message, tmp_path):
    folder, _ = write_quantised(judge_of("qwen3").folder, tmp_path, quantise)
    tensors = load_file(folder / "model.safetensors")
    sound = tensors.pop(DOWN + suffix)
    if change:
        tensors[DOWN + suffix] = change(sound.clone()).contiguous()
    save_file(tensors, folder / "model.safetensors")
    complaint = complaint_about(folder)
    assert DOWN in complaint
    assert message in complaint


def test_scales_of_activations_are_ignored_unless_the_weights_lack_them(judge_of, tmp_path):
    folder, _ = write_quantised(judge_of("qwen3").folder, tmp_path, to_nvfp4)
    tensors = load_file(folder / "model.safetensors")
    tensors[DOWN.replace("weight", "input_scale")] = torch.tensor(0.5)
    save_file(tensors, folder / "model.safetensors")
    result = run("dump_logits", folder, "cpu", folder / "logits", stdin="")
    assert (result.returncode, result.stderr) == (0, "")
    tensors[DOWN.replace("weight", "pre_quant_scale")] = torch.ones(320)
    save_file(tensors, folder / "model.safetensors")
    assert "down_proj.pre_quant_scale is not supported" in complaint_about(folder)
