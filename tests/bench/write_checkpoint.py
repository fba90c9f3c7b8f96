"""Writes a full-size checkpoint of random weights, so that two engines can load the same files.

    PYTHONPATH=tests python3 tests/bench/write_checkpoint.py tests/bench/shapes/llama-3.1-8b OUT

The shape is a Llama's, a Qwen3-MoE's, a dense Qwen3.5's or a gpt-oss's, in FP8 or MXFP4 if its
config says so.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from gpu_cases import write_model
from safetensors.torch import save_file
from support import checkpoints

Tensors = dict[str, Any]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def normal(rows: int, columns: int, deviation: float) -> Any:
    return torch.randn(rows, columns, device=DEVICE) * deviation


def gain(name: str, size: int) -> Tensors:
    return {f"{name}.weight": torch.ones(size, dtype=torch.bfloat16)}


def bias(*shape: int) -> Any:
    return (torch.randn(shape) * 0.01).bfloat16()


class Shape:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._hidden: int = config["hidden_size"]

    def ends(self) -> Tensors:
        words = self._config["vocab_size"]
        return gain("model.norm", self._hidden) | {
            "model.embed_tokens.weight": normal(words, self._hidden, 1).bfloat16().cpu(),
            "lm_head.weight": normal(words, self._hidden, self._hidden**-0.5).bfloat16().cpu(),
        }

    def layer(self, name: str) -> Tensors:
        config, hidden, attention = self._config, self._hidden, f"{name}.self_attn"
        head = config.get("head_dim", hidden // config["num_attention_heads"])
        queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
        tensors = gain(f"{name}.input_layernorm", hidden)
        tensors |= gain(f"{name}.post_attention_layernorm", hidden)
        if config["model_type"] == "qwen3_5_text":
            tensors |= self._ffn(f"{name}.mlp", config["intermediate_size"])
            if (int(name.rpartition(".")[2]) + 1) % config["full_attention_interval"] != 0:
                return tensors | self._delta_net(f"{name}.linear_attn")
            for part, rows in (("q", 2 * queries), ("k", keys), ("v", keys)):
                tensors |= self._linear(f"{attention}.{part}_proj", rows, hidden)
            tensors |= {f"{attention}.{part}_norm.weight": bias(head) for part in "qk"}
            return tensors | self._linear(f"{attention}.o_proj", hidden, queries, 0.3)
        for part, rows in (("q", queries), ("k", keys), ("v", keys)):
            tensors |= self._linear(f"{attention}.{part}_proj", rows, hidden)
        tensors |= self._linear(f"{attention}.o_proj", hidden, queries, 0.3)
        if config["model_type"] == "gpt_oss":
            for part, rows in (("q", queries), ("k", keys), ("v", keys), ("o", hidden)):
                tensors[f"{attention}.{part}_proj.bias"] = bias(rows)
            tensors[f"{attention}.sinks"] = bias(config["num_attention_heads"])
            return tensors | self._gpt_oss_experts(f"{name}.mlp")
        if "num_experts" not in config:
            return tensors | self._ffn(f"{name}.mlp", config["intermediate_size"])
        tensors |= gain(f"{attention}.q_norm", head) | gain(f"{attention}.k_norm", head)
        router = normal(config["num_experts"], hidden, hidden**-0.5)
        tensors[f"{name}.mlp.gate.weight"] = router.bfloat16().cpu()
        for expert in range(config["num_experts"]):
            tensors |= self._ffn(f"{name}.mlp.experts.{expert}", config["moe_intermediate_size"])
        return tensors

    def _delta_net(self, name: str) -> Tensors:
        config, hidden = self._config, self._hidden
        heads, size = config["linear_num_value_heads"], config["linear_value_head_dim"]
        channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
        tensors = gain(f"{name}.norm", size) | {
            f"{name}.conv1d.weight": normal(channels, 4, 0.5).unsqueeze(1).bfloat16().cpu(),
            f"{name}.A_log": torch.linspace(-5, 0, heads),
            f"{name}.dt_bias": bias(heads),
        }
        for part, rows in (("qkv", channels), ("z", heads * size), ("b", heads), ("a", heads)):
            tensors |= self._linear(f"{name}.in_proj_{part}", rows, hidden)
        return tensors | self._linear(f"{name}.out_proj", hidden, heads * size, 0.3)

    def _gpt_oss_experts(self, name: str) -> Tensors:
        count, width = self._config["num_local_experts"], self._config["intermediate_size"]
        tensors = self._linear(f"{name}.router", count, self._hidden)
        tensors[f"{name}.router.bias"] = bias(count)
        # The codes have a deviation of about 3, and an exponent of 127 stands for a scale of 1.
        for part, rows, columns, exponent in (
            ("gate_up", 2 * width, self._hidden, 120),
            ("down", self._hidden, width, 117),
        ):
            blocks = (count, rows, columns // 32)
            codes = torch.randint(256, (*blocks, 16), dtype=torch.uint8, device=DEVICE)
            stack = f"{name}.experts.{part}_proj"
            tensors[f"{stack}_blocks"] = codes.cpu()
            tensors[f"{stack}_scales"] = torch.full(blocks, exponent, dtype=torch.uint8)
            tensors[f"{stack}_bias"] = bias(count, rows)
        return tensors

    def _ffn(self, name: str, width: int) -> Tensors:
        tensors = self._linear(f"{name}.gate_proj", width, self._hidden)
        tensors |= self._linear(f"{name}.up_proj", width, self._hidden)
        return tensors | self._linear(f"{name}.down_proj", self._hidden, width, 0.3)

    def _linear(self, name: str, rows: int, columns: int, size: float = 1) -> Tensors:
        deviation = size / columns**0.5
        if self._config.get("quantization_config", {}).get("quant_method") != "fp8":
            return {f"{name}.weight": normal(rows, columns, deviation).bfloat16().cpu()}
        codes = normal(rows, columns, 64).clamp(-448, 448).to(torch.float8_e4m3fn).cpu()
        scales = torch.full((rows // 128, columns // 128), deviation / 64)
        return {f"{name}.weight": codes, f"{name}.weight_scale_inv": scales}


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
    for number in range(config["num_hidden_layers"] + 1):
        tensors = shape.layer(f"model.layers.{number - 1}") if number else shape.ends()
        file = f"model-{number:05}.safetensors"
        save_file(tensors, arguments.out / file, {"format": "pt"})
        index |= dict.fromkeys(tensors, file)
    (arguments.out / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


if __name__ == "__main__":
    main()
