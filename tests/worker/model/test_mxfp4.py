"""MXFP4 gives the bits of the bf16 checkpoint that transformers unpacks it to."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.devices import on_every_device
from support.judge import edit_tensors, logits_of, write_with_transformers
from support.programs import run
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

PROMPTS = [list(range(3, 40))]


@pytest.fixture(scope="module")
def mxfp4(tmp_path_factory):
    """gpt-oss as OpenAI publishes it, and as transformers unpacks that."""
    wide = tmp_path_factory.mktemp("wide")
    sizes = {"num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 288}
    write_with_transformers(wide, "gpt_oss", "bfloat16", "1GB", sizes)
    narrow = shutil.copytree(wide, tmp_path_factory.mktemp("narrow"), dirs_exist_ok=True)
    unpacked, packed = load_file(wide / "model.safetensors"), load_file(wide / "model.safetensors")
    for name in [name for name in unpacked if name.endswith("_proj")]:
        experts, inputs, outputs = packed.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(119, 124, blocks.shape[:-1], dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        unpacked[name] = convert_moe_packed_tensors(blocks, scales)
    save_file(unpacked, wide / "model.safetensors")
    save_file(packed, narrow / "model.safetensors")
    config = json.loads((wide / "config.json").read_bytes())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (narrow / "config.json").write_text(json.dumps(config))
    return narrow, wide


@on_every_device
def test_mxfp4_gives_the_bits_of_what_it_unpacks_to(mxfp4, device, tmp_path):
    narrow, wide = mxfp4
    logits = logits_of(narrow, PROMPTS, device, tmp_path)
    assert logits.tobytes() == logits_of(wide, PROMPTS, device, tmp_path).tobytes()
    assert np.isfinite(logits).all()
    assert run("dump_logits", narrow, "cpu", tmp_path / "none").stderr == ""
    shared = ["--share-gpu"] if device == "cuda" else []
    result = run("reprise", "verify", f"--model={narrow}", f"--device={device}", "--tp=4", *shared)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("scales", lambda scales: scales | 255, "or its scales hold NaN"),
        ("scales", lambda scales: scales.float(), "weight_scales is stored as F32"),
        ("blocks", lambda blocks: blocks.flatten(2), "down_proj_blocks has the shape"),
        ("bias", lambda bias: bias[1:], "down_proj_bias has the shape"),
    ],
)
def test_a_bad_tensor_of_gpt_oss_is_named(mxfp4, part, change, message, tmp_path):
    faulty = shutil.copytree(mxfp4[0], tmp_path / "faulty")
    edit_tensors(faulty, f"down_proj_{part}", change)
    result = run("dump_logits", faulty, "cpu", tmp_path / "logits")
    assert result.returncode == 1
    assert message in result.stderr
