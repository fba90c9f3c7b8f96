"""GLM-5 and Qwen3-MoE against transformers, and FP8 and NVFP4 against PyTorch."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.devices import on_every_device
from support.judge import ALLOWED_RATIO, Judge, edit_tensors, write_with_transformers
from support.programs import run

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


def ratios(judge, device, scratch, folder=None):
    """Our error over bf16's, overall and at the median position.

    A near tie that rounding decides the other way swaps a key or an expert, in transformers' bf16
    run as in ours. Those few positions make up most of the overall error, and the median sees past
    them.
    """
    error = judge.error(judge.our_logits(device, scratch, folder))
    overall = np.linalg.norm(error) / np.linalg.norm(judge.bf16_error)
    median = np.median(error) / np.median(judge.bf16_error)
    print(f"{judge.name}, {device}, {len(error)} positions: {overall=:.2f} {median=:.2f}")
    assert np.isfinite(overall)
    return overall, median


@on_every_device
@pytest.mark.parametrize("name", ["qwen3-moe", "qwen3-moe-mixed", "glm", "glm-all-keys"])
def test_logits_are_as_accurate_as_bf16(judge_of, name, device, tmp_path):
    judge = judge_of(name)
    assert max(map(len, judge.prompts)) > 4 * GLM["index_topk"]
    assert max(ratios(judge, device, tmp_path)) <= ALLOWED_RATIO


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
    assert max(ratios(judge, device, tmp_path, faulty)) > ALLOWED_RATIO


# Each returns the tensors that stand for a weight, by suffix, and the matrix that they mean.


def to_fp8(weight):
    rows, columns = weight.shape
    padded = torch.nn.functional.pad(weight, (0, -columns % 128, 0, -rows % 128))
    scales = padded.unflatten(1, (-1, 128)).unflatten(0, (-1, 128)).abs().amax((1, 3)) / 448
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return {"": codes, "_scale_inv": scales}, codes.float() * spread


def to_nvfp4(weight):
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    tensor_scale = weight.abs().max() / (6 * 448)
    block_scales = weight.unflatten(1, (-1, 16)).abs().amax(2) / 6 / tensor_scale
    block_scales = block_scales.to(torch.float8_e4m3fn)
    spread = (block_scales.float() * tensor_scale).repeat_interleave(16, 1)
    sizes = torch.bucketize((weight / spread).abs(), (levels[1:] + levels[:-1]) / 2)
    codes = (sizes + 8 * (weight < 0)).to(torch.uint8)
    stored = {
        "": codes[:, 0::2] | codes[:, 1::2] << 4,
        "_scale": block_scales,
        "_scale_2": tensor_scale,
    }
    return stored, torch.where(weight < 0, -levels[sizes], levels[sizes]) * spread


SETTINGS = {
    to_fp8: {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
    to_nvfp4: {"quant_method": "modelopt", "quant_algo": "NVFP4"},
}


def write_quantised(source, folder, quantise, kept=()):
    """Returns a quantised copy of a checkpoint, and one that holds the same matrices in bf16."""
    narrow, wide = {}, load_file(source / "model.safetensors")
    for name, tensor in wide.items():
        unquantised = ("mlp.gate.weight", "weights_proj.weight", *kept)
        if ".layers." not in name or tensor.ndim != 2 or name.endswith(unquantised):
            narrow[name] = tensor
            continue
        stored, meant = quantise(tensor.float())
        narrow |= {name + suffix: part.contiguous() for suffix, part in stored.items()}
        wide[name] = meant.bfloat16()
    folders = [shutil.copytree(source, folder / name) for name in ("narrow", "wide")]
    for copy, tensors in zip(folders, (narrow, wide), strict=True):
        save_file(tensors, copy / "model.safetensors")
    config = json.loads((source / "config.json").read_bytes())
    config["quantization_config"] = SETTINGS[quantise]
    (folders[0] / "config.json").write_text(json.dumps(config))
    return folders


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
    result = run("dump_logits", folder, "cpu", tmp_path / "logits", stdin="")
    assert result.returncode == 1
    assert DOWN in result.stderr
    assert message in result.stderr
