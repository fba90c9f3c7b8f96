"""LoRA adapters in PEFT's format, written without PyTorch."""

import json

import numpy as np
from support.checkpoints import tensor_shapes, write_safetensors


def write_adapter(folder, model, *, seed=0, rank=4, deviation=0.1, edit=None, **overrides):
    """Writes random factors for every projection of the model in `model`, and returns `folder`.

    `overrides` replace keys of adapter_config.json. `edit` may change the dict of tensors.
    """
    shape = json.loads((model / "config.json").read_bytes())
    shape.setdefault("head_dim", shape["hidden_size"] // shape["num_attention_heads"])
    generator = np.random.default_rng(seed)
    tensors, targets = {}, set()
    for name, size in tensor_shapes(shape).items():
        if name.endswith("_proj.weight"):
            module = name.removesuffix(".weight")
            targets.add(module.rpartition(".")[2])
            for factor, of_factor in (("A", (rank, size[1])), ("B", (size[0], rank))):
                values = deviation * generator.standard_normal(of_factor, np.float32)
                tensors[f"base_model.model.{module}.lora_{factor}.weight"] = values
    if edit:
        edit(tensors)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 8, "target_modules": sorted(targets)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config | overrides))
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    return folder


def adapters_flag(**folders):
    return "--adapters=" + ",".join(f"{name}={folder}" for name, folder in folders.items())
