"""Random tensors with the names, shapes and formats that a model's config implies."""

from typing import Any

import torch

Tensors = dict[str, Any]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FP8_DEVIATION = 64
FP4_DEVIATION = 3  # Roughly, of codes that are all as likely.


def normal(rows: int, columns: int, deviation: float) -> Any:
    return torch.randn(rows, columns, device=DEVICE) * deviation


def gain(name: str, size: int) -> Tensors:
    return {f"{name}.weight": torch.ones(size, dtype=torch.bfloat16)}


def bias(*shape: int) -> Any:
    return (torch.randn(shape) * 0.01).bfloat16()


def fp8_codes(rows: int, columns: int) -> Any:
    return normal(rows, columns, FP8_DEVIATION).clamp(-448, 448).to(torch.float8_e4m3fn).cpu()


def modelopt_fp8(rows: int, columns: int, deviation: float) -> Tensors:
    scale = torch.tensor(deviation / FP8_DEVIATION)
    return {"weight": fp8_codes(rows, columns), "weight_scale": scale}


def modelopt_nvfp4(rows: int, columns: int, deviation: float) -> Tensors:
    codes = torch.randint(256, (rows, columns // 2), dtype=torch.uint8, device=DEVICE)
    block_scales = torch.rand(rows, columns // 16, device=DEVICE) + 0.5
    return {
        "weight": codes.cpu(),
        "weight_scale": block_scales.to(torch.float8_e4m3fn).cpu(),
        "weight_scale_2": torch.tensor(deviation / FP4_DEVIATION),
    }


MODELOPT_FORMATS = {"FP8": modelopt_fp8, "NVFP4": modelopt_nvfp4}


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

    def layer(self, number: int) -> Tensors:
        name = f"model.layers.{number}"
        config, hidden, attention = self._config, self._hidden, f"{name}.self_attn"
        tensors = gain(f"{name}.input_layernorm", hidden)
        tensors |= gain(f"{name}.post_attention_layernorm", hidden)
        if config["model_type"] == "glm_moe_dsa":
            return tensors | self._latent_attention(attention, number) | self._glm_mlp(name, number)
        head = config.get("head_dim", hidden // config["num_attention_heads"])
        queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
        if config["model_type"] == "qwen3_5_text":
            tensors |= self._ffn(f"{name}.mlp", config["intermediate_size"])
            if (number + 1) % config["full_attention_interval"] != 0:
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
        return tensors | self._experts(f"{name}.mlp", config["num_experts"])

    def _latent_attention(self, name: str, layer: int) -> Tensors:
        config, hidden, heads = self._config, self._hidden, self._config["num_attention_heads"]
        query, latent = config["q_lora_rank"], config["kv_lora_rank"]
        plain, rotary = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
        value = config["v_head_dim"]
        tensors = gain(f"{name}.q_a_layernorm", query) | gain(f"{name}.kv_a_layernorm", latent)
        tensors |= self._linear(f"{name}.q_a_proj", query, hidden)
        tensors |= self._linear(f"{name}.q_b_proj", heads * (plain + rotary), query)
        tensors |= self._linear(f"{name}.kv_a_proj_with_mqa", latent + rotary, hidden)
        tensors |= self._linear(f"{name}.kv_b_proj", heads * (plain + value), latent)
        tensors |= self._linear(f"{name}.o_proj", hidden, heads * value, 0.3)
        if config["indexer_types"][layer] == "shared":
            return tensors
        indexer, heads, size = f"{name}.indexer", config["index_n_heads"], config["index_head_dim"]
        tensors |= gain(f"{indexer}.k_norm", size) | {f"{indexer}.k_norm.bias": bias(size)}
        tensors |= self._linear(f"{indexer}.wq_b", heads * size, query)
        tensors |= self._linear(f"{indexer}.wk", size, hidden)
        return tensors | self._linear(f"{indexer}.weights_proj", heads, hidden)

    def _glm_mlp(self, name: str, layer: int) -> Tensors:
        config = self._config
        if layer < config["first_k_dense_replace"]:
            return self._ffn(f"{name}.mlp", config["intermediate_size"])
        count = config["n_routed_experts"]
        shared_width = config["n_shared_experts"] * config["moe_intermediate_size"]
        tensors = self._ffn(f"{name}.mlp.shared_experts", shared_width)
        tensors[f"{name}.mlp.gate.e_score_correction_bias"] = bias(count).float()
        return tensors | self._experts(f"{name}.mlp", count)

    def _experts(self, name: str, count: int) -> Tensors:
        router = normal(count, self._hidden, self._hidden**-0.5)
        tensors = {f"{name}.gate.weight": router.bfloat16().cpu()}
        for expert in range(count):
            tensors |= self._ffn(f"{name}.experts.{expert}", self._config["moe_intermediate_size"])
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
        settings = self._config.get("quantization_config", {})
        if settings.get("quant_method") == "fp8":
            scales = torch.full((rows // 128, columns // 128), deviation / FP8_DEVIATION)
            return {f"{name}.weight": fp8_codes(rows, columns), f"{name}.weight_scale_inv": scales}
        for module, own in settings.get("quantized_layers", {}).items():
            if f"{name}.".startswith(f"{module}."):
                parts = MODELOPT_FORMATS[own["quant_algo"]](rows, columns, deviation)
                parts["input_scale"] = torch.tensor(1.0)
                return {f"{name}.{part}": tensor for part, tensor in parts.items()}
        return {f"{name}.weight": normal(rows, columns, deviation).bfloat16().cpu()}
