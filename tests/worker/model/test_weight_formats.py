"""Each published format gives the bits of the bf16 checkpoint that it unpacks to.

compressed-tensors packs and unpacks its own formats, and unpacks AWQ. For GPTQ and Model
Optimizer, record_makers_tiles.py has recorded what their libraries make of a small matrix.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from safetensors.torch import load_file, save_file
from support.devices import HAS_GPU
from support.judge import logits_of, write_with_transformers
from support.programs import run
from support.quantise import to_nvfp4, write_quantised

PROMPTS = [list(range(3, 40))]
# Fused tensors and a part of each head that turns make the loader take odd runs of rows.
PHI = {"hidden_size": 256, "intermediate_size": 384, "num_key_value_heads": 2, "pad_token_id": 0}

# Each quantiser returns the tensors that stand for a matrix, and the matrix that they mean.


def compressed(layout, **weights):
    arguments = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    compressor = BaseCompressor.get_value_from_registry(layout)

    def quantise(weight):
        rows, columns = weight.shape
        shape = {
            "tensor": (1,),
            "channel": (rows, 1),
            "block": (-(-rows // 128), -(-columns // 128)),
        }.get(arguments.strategy) or (rows, columns // arguments.group_size)
        top = 448 if arguments.num_bits == 8 else 7
        given = {
            "weight": weight,
            "weight_scale": (1 + torch.rand(shape)) * weight.abs().max() / top,
        }
        given["weight_scale"] = given["weight_scale"].bfloat16()
        if not arguments.symmetric:
            given["weight_zero_point"] = torch.randint(-8, 8, shape, dtype=torch.int8)
        if arguments.strategy == "tensor_group":
            given["weight_global_scale"] = torch.tensor([1234.5])
            given["weight_scale"] = given["weight_scale"] * 1234.5
        stored = compressor.compress(given, scheme)
        return stored, compressor.decompress(stored, scheme)["weight"]

    groups = {"group_0": scheme.model_dump(mode="json")}
    return quantise, {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": groups,
    }


def random_words(*shape):
    return torch.randint(-(2**31), 2**31, shape).int()


def scaled(codes, zeros, scales):
    """All three lie as AWQ and GPTQ store them, with inputs along the rows."""
    group = len(codes) // len(scales)
    return (
        (codes - zeros.repeat_interleave(group, 0)) * scales.float().repeat_interleave(group, 0)
    ).T


def to_awq(weight):
    rows, columns = weight.shape
    stored = {
        "qweight": random_words(columns, rows // 8),
        "qzeros": random_words(columns // 128, rows // 8),
        "scales": (torch.rand(columns // 128, rows) / 40).half(),
    }
    unpacked = AutoAWQConverter.unpack_awq(stored["qweight"], stored["qzeros"], 4)
    codes, zeros = AutoAWQConverter.reverse_awq_order(*unpacked, 4)
    return stored, scaled(codes & 15, zeros & 15, stored["scales"])


def to_gptq(weight):
    rows, columns = weight.shape
    stored = {
        "qweight": random_words(columns // 8, rows),
        "qzeros": random_words(columns // 32, rows // 8),
        "scales": (torch.rand(columns // 32, rows) / 40).half(),
        "g_idx": torch.arange(columns, dtype=torch.int32) // 32,
    }

    def unpack(words):
        return (words[..., None] >> torch.arange(0, 32, 4) & 15).flatten(1)

    codes, zeros = unpack(stored["qweight"].T).T, (unpack(stored["qzeros"]) + 1) & 15
    return stored, scaled(codes, zeros, stored["scales"])


def fp8_by(*dimensions):
    """As Model Optimizer writes it, with a scale for activations too."""

    def quantise(weight):
        scale = weight.abs().amax(dimensions, keepdim=True) / 448
        codes = (weight / scale).to(torch.float8_e4m3fn)
        stored = {
            "weight": codes,
            "weight_scale": scale.squeeze(),
            "input_scale": torch.tensor(2.0),
        }
        return stored, codes.float() * scale

    return quantise


def to_mixed(weight):
    return (fp8_by(0, 1) if weight.shape[0] == PHI["hidden_size"] else to_nvfp4)(weight)


def makers_tile(kind):
    """Repeats a recorded matrix until it has the weight's shape."""

    def quantise(weight):
        tiles = load_file(Path(__file__).with_name("makers_tiles.safetensors"))
        parts = {name.partition(".")[2]: t for name, t in tiles.items() if name.startswith(kind)}
        meant = parts.pop("meant")
        times = [whole // part for whole, part in zip(weight.shape, meant.shape, strict=True)]
        as_stored = times[::-1] if kind == "gptq" else times
        stored = {name: t.repeat(as_stored) if t.ndim else t.clone() for name, t in parts.items()}
        return stored, meant.repeat(times)

    return quantise


FP8 = {"num_bits": 8, "type": "float"}
MIXED = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model": {"quant_algo": "FP8"}}}
FORMATS = {
    "fp8-tensor": (fp8_by(0, 1), {"quant_method": "modelopt", "quant_algo": "FP8"}),
    "fp8-row": (fp8_by(1), {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}),
    "mixed": (to_mixed, MIXED),
    "compressed-fp8-tensor": compressed("float-quantized", **FP8, strategy="tensor"),
    "compressed-fp8-row": compressed("float-quantized", **FP8, strategy="channel"),
    "compressed-fp8-block": compressed(
        "float-quantized", **FP8, strategy="block", block_structure=[128, 128]
    ),
    "compressed-nvfp4": compressed(
        "nvfp4-pack-quantized", num_bits=4, type="float", strategy="tensor_group", group_size=16
    ),
    "int4-symmetric": compressed("pack-quantized", num_bits=4, group_size=128),
    "int4-asymmetric": compressed("pack-quantized", num_bits=4, group_size=64, symmetric=False),
    "int4-row": compressed("pack-quantized", num_bits=4, strategy="channel"),
    "int4-awq": (to_awq, {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}),
    "int4-gptq": (to_gptq, {"quant_method": "gptq", "bits": 4, "group_size": 32}),
    "makers-gptq": (makers_tile("gptq"), {"quant_method": "gptq", "bits": 4, "group_size": 32}),
    "makers-fp8": (makers_tile("fp8"), {"quant_method": "modelopt", "quant_algo": "FP8"}),
    "makers-nvfp4": (makers_tile("nvfp4"), {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    write_with_transformers(
        folder, "phi3", "bfloat16", "1GB", PHI | {"partial_rotary_factor": 0.625}
    )
    return folder


def write(source, folder, name):
    quantise, settings = FORMATS[name]
    torch.manual_seed(0)
    return write_quantised(source, folder, quantise, settings=settings)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_gives_the_bits_of_what_it_unpacks_to(source, name, tmp_path):
    narrow, wide = write(source, tmp_path, name)
    for device in ["cpu", "cuda"] if HAS_GPU else ["cpu"]:
        logits = logits_of(narrow, PROMPTS, device, tmp_path)
        assert logits.tobytes() == logits_of(wide, PROMPTS, device, tmp_path).tobytes()
        assert np.isfinite(logits).all()
        assert logits.tobytes() != logits_of(source, PROMPTS, device, tmp_path).tobytes()
    assert run("dump_logits", narrow, "cpu", tmp_path / "none").stderr == ""


@pytest.fixture(scope="module")
def large_source(tmp_path_factory):
    """Its FFN loads in several runs of rows, which start inside words and blocks."""
    folder = tmp_path_factory.mktemp("large")
    sizes = {"hidden_size": 1536, "intermediate_size": 11392, "num_hidden_layers": 1}
    fields = PHI | sizes | {"partial_rotary_factor": 0.625}
    write_with_transformers(folder, "phi3", "bfloat16", "1GB", fields)
    return folder


@pytest.mark.parametrize("name", ["int4-awq", "compressed-fp8-block"])
def test_so_does_a_tensor_that_loads_in_pieces(large_source, name, tmp_path):
    narrow, wide = (
        logits_of(folder, [[3, 4, 5]], "cpu", tmp_path)
        for folder in write(large_source, tmp_path, name)
    )
    assert narrow.tobytes() == wide.tobytes()
    assert np.isfinite(narrow).all()


def test_integers_have_the_same_bits_on_four_ranks(source, tmp_path):
    narrow, _ = write(source, tmp_path, "int4-awq")
    result = run("reprise", "verify", f"--model={narrow}", "--device=cpu", "--tp=4")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("g_idx", lambda groups: groups.flip(0), "g_idx scatters the groups"),
        ("scales", lambda scales: scales[:5], "scales has 5 groups"),
        ("scales", lambda scales: scales / 0, "weight or its scales hold NaN"),
        ("qweight", lambda words: words.repeat(2, 1), "qweight has the shape"),
        ("qzeros", lambda words: words.float(), "qzeros is stored as F32"),
    ],
)
def test_a_bad_tensor_of_integers_is_named(source, part, change, message, tmp_path):
    narrow, _ = write(source, tmp_path, "int4-gptq")
    tensors = load_file(narrow / "model.safetensors")
    name = f"model.layers.1.mlp.down_proj.{part}"
    save_file(tensors | {name: change(tensors[name]).contiguous()}, narrow / "model.safetensors")
    result = run("dump_logits", narrow, "cpu", tmp_path / "logits")
    assert result.returncode == 1
    assert f"layers.1.mlp.down_proj.{message}" in result.stderr


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("fp8-tensor", 8.25),
        ("mixed", 8.25),
        ("compressed-nvfp4", 4.5),
        ("int4-awq", 4.31),
        ("int4-gptq", 5.25),
    ],
)
def test_plan_counts_a_format_at_its_size(source, name, bits, tmp_path):
    config = json.loads((source / "config.json").read_bytes()) | {"num_attention_heads": 8}
    config |= {"hidden_size": 4096, "intermediate_size": 2**17, "num_hidden_layers": 16}

    def gibibytes(**more):
        (tmp_path / "config.json").write_text(json.dumps(config | more))
        result = run("reprise", "plan", f"--model={tmp_path}", "--gpu-memory=139")
        assert result.returncode == 0, result.stderr
        return float(result.stdout.splitlines()[3].split()[2])

    share = gibibytes(quantization_config=FORMATS[name][1]) / gibibytes()
    assert 16 * share == pytest.approx(bits, abs=0.06)
