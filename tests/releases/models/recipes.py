"""The small models, in shapes that every backend takes. Add recipes, and never change one."""

from dataclasses import dataclass, field
from typing import Any

from releases.models.shapes import Config
from releases.models.text import IDS, TURN_END


@dataclass(frozen=True)
class Recipe:
    config: Config
    dtype: str = "BF16"  # Of all that quantization_config leaves out.
    shards: int = 1
    stacked_experts: bool = False
    zero_head: bool = False  # Every logit is 0, so that a request's biases dictate the reply.
    json_files: dict[str, Any] = field(default_factory=dict)


# The embedding has rows that are no token.
_DENSE = {
    "num_hidden_layers": 2,
    "hidden_size": 96,
    "intermediate_size": 320,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "vocab_size": 416,
    "max_position_embeddings": 8192,
    "rope_theta": 50000.0,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "eos_token_id": IDS[TURN_END],
}
_LLAMA = _DENSE | {"model_type": "llama"}
_QWEN2 = _DENSE | {"model_type": "qwen2", "num_key_value_heads": 2}
_QWEN3 = _DENSE | {"model_type": "qwen3", "hidden_size": 160}
_QWEN3_MOE = _DENSE | {
    "model_type": "qwen3_moe",
    "num_key_value_heads": 1,
    "head_dim": 128,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 160,
    "norm_topk_prob": True,
}
_GLM = _DENSE | {
    "model_type": "glm_moe_dsa",
    "num_nextn_predict_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 3,
    "q_lora_rank": 64,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 64,
    "v_head_dim": 64,
    "index_n_heads": 16,
    "index_head_dim": 128,
    "index_topk": 24,
    "indexer_types": ["full", "shared"],
    "first_k_dense_replace": 1,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 160,
    "rms_norm_eps": 1e-5,
}

_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
_FP8 = {
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
}
_NVFP4 = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}
_MODEL_OPTIMIZER = {
    "producer": {"name": "modelopt"},
    "quantization": {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]},
}
_SAMPLING = {
    "do_sample": True,
    "temperature": 0.6,
    "top_k": 20,
    "top_p": 0.95,
    "min_p": 0.02,
    "repetition_penalty": 1.05,
    "eos_token_id": [IDS[TURN_END], IDS["."]],
}

RECIPES = {
    "llama": Recipe(_LLAMA),
    "llama3-tied-f32-sharded": Recipe(
        _LLAMA | {"rope_scaling": _LLAMA3_ROPE, "tie_word_embeddings": True, "head_dim": 128},
        dtype="F32",
        shards=3,
        json_files={"generation_config.json": {"do_sample": False}},
    ),
    "qwen2": Recipe(_QWEN2),
    "qwen2-yarn-f16": Recipe(_QWEN2 | {"rope_scaling": _YARN}, dtype="F16"),
    "qwen3": Recipe(_QWEN3, json_files={"generation_config.json": _SAMPLING}),
    "qwen3-fp8": Recipe(_QWEN3 | _FP8),
    "qwen3-nvfp4": Recipe(_QWEN3 | _NVFP4, json_files={"hf_quant_config.json": _MODEL_OPTIMIZER}),
    "qwen3-moe": Recipe(_QWEN3_MOE),
    "qwen3-moe-fp8-stacked": Recipe(
        _QWEN3_MOE | _FP8 | {"moe_intermediate_size": 256}, stacked_experts=True
    ),
    "qwen3-moe-nvfp4": Recipe(
        _QWEN3_MOE | _NVFP4 | {"mlp_only_layers": [0], "norm_topk_prob": False}
    ),
    "glm": Recipe(_GLM),
    # These two select more keys than a span of latent attention holds.
    "glm-fp8": Recipe(_GLM | _FP8 | {"index_topk": 2048}),
    "glm-nvfp4": Recipe(_GLM | _NVFP4 | {"index_topk": 320}),
    "dictated": Recipe(_LLAMA | {"max_position_embeddings": 2048}, zero_head=True),
}
