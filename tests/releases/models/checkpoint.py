"""Writes a recipe's checkpoint, the same in every byte wherever it is done."""

import hashlib
import json
from pathlib import Path

from releases.models import tensors, text
from releases.models.recipes import RECIPES, Recipe
from releases.models.shapes import shapes_of
from releases.models.tensors import Shape, Tensor

TRAINED = "smollm2"
MODELS = [*RECIPES, TRAINED]

# The hub's cache may hold other files of the model too.
_TRAINED_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
_NEVER_QUANTISED = ("mlp.gate.weight", "weights_proj.weight", "eh_proj.weight")


def _stored(recipe: Recipe, name: str, shape: Shape) -> dict[str, Tensor]:
    if name == "lm_head.weight" and recipe.zero_head:
        return {name: tensors.zeros(recipe.dtype, shape)}
    if name.endswith("e_score_correction_bias"):
        return tensors.plain(name, "F32", shape)
    method = recipe.config.get("quantization_config", {}).get("quant_method")
    if method and ".layers." in name and len(shape) > 1 and not name.endswith(_NEVER_QUANTISED):
        return tensors.fp8(name, shape) if method == "fp8" else tensors.nvfp4(name, shape)
    return tensors.plain(name, recipe.dtype, shape)


def _weight_files(recipe: Recipe) -> dict[str, bytes]:
    weights: dict[str, Tensor] = {}
    for name, shape in shapes_of(recipe.config, recipe.stacked_experts).items():
        weights |= _stored(recipe, name, shape)
    if recipe.shards == 1:
        return {"model.safetensors": tensors.safetensors(weights)}
    files: dict[str, bytes] = {}
    places: dict[str, str] = {}
    for shard in range(recipe.shards):
        file = f"model-{shard + 1:05}-of-{recipe.shards:05}.safetensors"
        names = sorted(weights)[shard :: recipe.shards]
        files[file] = tensors.safetensors({name: weights[name] for name in names})
        places |= dict.fromkeys(names, file)
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": places}).encode()}


def _files(recipe: Recipe) -> dict[str, bytes]:
    documents = text.tokenizer_files(adds_bos=recipe.config["model_type"] == "llama")
    documents |= recipe.json_files | {"config.json": recipe.config}
    files = {name: json.dumps(content).encode() for name, content in documents.items()}
    return files | {"chat_template.jinja": text.TEMPLATE.encode()} | _weight_files(recipe)


def provide(model: str, scratch: Path) -> tuple[Path, str]:
    """Returns the model's folder, which a recipe's has in `scratch`, and a SHA-256 of its files."""
    if model == TRAINED:
        from support.checkpoints import real_model  # It loads numpy and tokenizers.

        folder, names = real_model(), _TRAINED_FILES
    else:
        files = _files(RECIPES[model])
        folder, names = scratch / model, sorted(files)
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
    listing = ""
    for name in names:
        with open(folder / name, "rb") as file:
            listing += f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}\n"
    return folder, hashlib.sha256(listing.encode()).hexdigest()
