"""Writes makers_tiles.safetensors: small matrices that a format's own library packed and unpacked.

The tests need neither library. To record again, install nvidia-modelopt 0.49.0 and auto-gptq 0.7.1.
"""

import runpy
from importlib.metadata import distribution
from pathlib import Path

import torch
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
from safetensors.torch import save_file

ROWS, COLUMNS, GROUP = 32, 64, 32


def nvfp4(weight):
    packed, scale, second = NVFP4QTensor.quantize(weight, 16)
    meant = packed.dequantize(scale=scale, double_scale=second, block_sizes={-1: 16})
    stored = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": second}
    return stored | {"meant": meant}


def fp8(weight):
    packed, scale = FP8QTensor.quantize(weight)
    meant = packed.dequantize(scale=scale)
    return {"weight": packed._quantized_data, "weight_scale": scale, "meant": meant}


def gptq(weight):
    # The package as a whole cannot be imported beside transformers 5.
    source = distribution("auto-gptq").locate_file("auto_gptq/nn_modules/qlinear")
    layer_type = runpy.run_path(source / "qlinear_cuda_old.py")["QuantLinear"]
    groups = weight.unflatten(1, (-1, GROUP))
    scales = (groups.abs().amax(2) / 5).half().float()
    linear = torch.nn.Linear(COLUMNS, ROWS, bias=False)
    linear.weight.data = weight
    layer = layer_type(4, GROUP, COLUMNS, ROWS, bias=False)
    layer.pack(linear, scales, torch.randint(6, 10, scales.shape).float(), None)
    stored = {
        "qweight": layer.qweight,
        "qzeros": layer.qzeros,
        "scales": layer.scales.half(),
    }
    return stored | {"meant": layer.float()(torch.eye(COLUMNS)).T}


if __name__ == "__main__":
    torch.manual_seed(0)
    tiles = {}
    for pack in (nvfp4, fp8, gptq):
        weight = torch.randn(ROWS, COLUMNS) / 16
        parts = pack(weight)
        assert (parts["meant"] - weight).norm() < 0.2 * weight.norm()
        tiles |= {f"{pack.__name__}.{name}": part.contiguous() for name, part in parts.items()}
    save_file(tiles, Path(__file__).with_name("makers_tiles.safetensors"))
