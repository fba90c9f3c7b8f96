"""Writes a cut of the real model that is small enough to carry to a machine with no network.

    PYTHONPATH=tests python -m support.cut_model FOLDER

The cut has the first layers and the first ids, with a tokenizer to match. Its text is nonsense, but
its numbers are a trained model's. Name it in $REPRISE_REAL_MODEL.
"""

import json
import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file
from support.checkpoints import real_model


def _cut_tokenizer(tokenizer, ids):
    model = tokenizer["model"]
    model["vocab"] = {token: number for token, number in model["vocab"].items() if number < ids}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [
        [left, right]
        for left, right in pairs
        if {left, right, left + right} <= model["vocab"].keys()
    ]
    assert all(token["id"] < ids for token in tokenizer["added_tokens"])
    return tokenizer


def write_cut(source, folder, layers=2, ids=6144):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("generation_config.json", "special_tokens_map.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)
    config = json.loads((source / "config.json").read_bytes())
    config |= {"num_hidden_layers": layers, "vocab_size": ids}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    tokenizer = _cut_tokenizer(json.loads((source / "tokenizer.json").read_bytes()), ids)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    tensors = {
        name: tensor[:ids] if name in ("model.embed_tokens.weight", "lm_head.weight") else tensor
        for name, tensor in load_file(source / "model.safetensors").items()
        if not name.startswith("model.layers.") or int(name.split(".")[2]) < layers
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_cut(real_model(), Path(sys.argv[1]))
