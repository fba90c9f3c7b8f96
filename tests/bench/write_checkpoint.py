"""Writes a full-size checkpoint of random weights, so that two engines can load the same files.

    PYTHONPATH=tests python3 tests/bench/write_checkpoint.py tests/bench/shapes/llama-3.1-8b OUT

The shape is a Llama's, a Qwen3-MoE's, a dense Qwen3.5's, a gpt-oss's or a GLM-5's that lists its
indexer_types. It is in FP8, MXFP4 or NVFP4 where its config says so.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from gpu_cases import write_model
from random_weights import Shape, Tensors
from safetensors.torch import save_file
from support import checkpoints

FILE_BYTES = 1 << 30  # Small enough that hashing and reading have a file for every thread.


def in_files(tensors: Tensors) -> Iterator[Tensors]:
    held: Tensors = {}
    size = 0
    for name, tensor in tensors.items():
        if held and size + tensor.nbytes > FILE_BYTES:
            yield held
            held, size = {}, 0
        held[name] = tensor
        size += tensor.nbytes
    yield held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", type=Path, help="a folder with config.json")
    parser.add_argument("out", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="a folder with SmolLM2's tokenizer")
    arguments = parser.parse_args()

    write_model(arguments.shape, arguments.tokenizer or checkpoints.real_model(), arguments.out)
    config = json.loads((arguments.out / "config.json").read_bytes())
    shape = Shape(config)
    index: dict[str, str] = {}
    parts = chain([shape.ends()], map(shape.layer, range(config["num_hidden_layers"])))
    for number, tensors in enumerate(chain.from_iterable(map(in_files, parts))):
        file = f"model-{number:05}.safetensors"
        save_file(tensors, arguments.out / file, {"format": "pt"})
        index |= dict.fromkeys(tensors, file)
    (arguments.out / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


if __name__ == "__main__":
    main()
