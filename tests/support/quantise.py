"""Quantised copies of a checkpoint, made with PyTorch."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

# Each returns the tensors that stand for a weight, and the matrix that they mean.


def to_fp8(weight):
    rows, columns = weight.shape
    padded = torch.nn.functional.pad(weight, (0, -columns % 128, 0, -rows % 128))
    scales = padded.unflatten(1, (-1, 128)).unflatten(0, (-1, 128)).abs().amax((1, 3)) / 448
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread


def to_nvfp4(weight):
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    tensor_scale = weight.abs().max() / (6 * 448)
    block_scales = weight.unflatten(1, (-1, 16)).abs().amax(2) / 6 / tensor_scale
    block_scales = block_scales.to(torch.float8_e4m3fn)
    spread = (block_scales.float() * tensor_scale).repeat_interleave(16, 1)
    sizes = torch.bucketize((weight / spread).abs(), (levels[1:] + levels[:-1]) / 2)
    codes = (sizes + 8 * (weight < 0)).to(torch.uint8)
    stored = {
        "weight": codes[:, 0::2] | codes[:, 1::2] << 4,
        "weight_scale": block_scales,
        "weight_scale_2": tensor_scale,
    }
    return stored, torch.where(weight < 0, -levels[sizes], levels[sizes]) * spread


def to_int4(weight):
    """To the nearest of 16 levels for each 32 inputs, packed as GPTQ packs them."""

    def pack(codes):
        return (codes.long().unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(2).int()

    groups = weight.unflatten(1, (-1, 32))
    low = groups.amin(2, keepdim=True)
    scales = ((groups.amax(2, keepdim=True) - low) / 15).half().float()
    zeros = (-low / scales).round().clamp(1, 15)
    codes = ((groups / scales).round() + zeros).clamp(0, 15)
    stored = {
        "qweight": pack(codes.flatten(1)).T,
        "qzeros": pack(zeros[..., 0].T - 1),
        "scales": scales[..., 0].T.half(),
    }
    return stored, ((codes - zeros) * scales).flatten(1)


SETTINGS = {
    to_int4: {"quant_method": "gptq", "bits": 4, "group_size": 32},
    to_fp8: {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
    to_nvfp4: {"quant_method": "modelopt", "quant_algo": "NVFP4"},
}


def write_quantised(source, folder, quantise, kept=(), settings=None):
    """Returns a quantised copy of a checkpoint, and one that holds the same matrices in bf16."""
    narrow, wide = {}, load_file(source / "model.safetensors")
    for name, tensor in wide.items():
        unquantised = ("mlp.gate.weight", "weights_proj.weight", *kept)
        if ".layers." not in name or tensor.ndim != 2 or name.endswith(unquantised):
            narrow[name] = tensor
            continue
        stored, meant = quantise(tensor.float())
        narrow |= {
            name.removesuffix("weight") + key: part.contiguous() for key, part in stored.items()
        }
        wide[name] = meant.bfloat16().contiguous()
    folders = [shutil.copytree(source, folder / name) for name in ("narrow", "wide")]
    for copy, tensors in zip(folders, (narrow, wide), strict=True):
        save_file(tensors, copy / "model.safetensors")
    config = json.loads((source / "config.json").read_bytes())
    config["quantization_config"] = settings or SETTINGS[quantise]
    (folders[0] / "config.json").write_text(json.dumps(config))
    return folders
