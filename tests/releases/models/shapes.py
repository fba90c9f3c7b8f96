"""The names and shapes of the tensors that a config.json implies."""

from typing import Any

from releases.models.tensors import Shape

Config = dict[str, Any]
Shapes = dict[str, Shape]


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _ffn(hidden: int, width: int) -> Shapes:
    return {
        "gate_proj.weight": (width, hidden),
        "up_proj.weight": (width, hidden),
        "down_proj.weight": (hidden, width),
    }


def _attention(config: Config) -> Shapes:
    hidden, head, family = config["hidden_size"], config["head_dim"], config["model_type"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    shapes: Shapes = {"o_proj.weight": (hidden, queries)}
    for part, rows in (("q", queries), ("k", keys), ("v", keys)):
        shapes[f"{part}_proj.weight"] = (rows, hidden)
        if family == "qwen2":
            shapes[f"{part}_proj.bias"] = (rows,)
    if family.startswith("qwen3"):
        shapes |= {"q_norm.weight": (head,), "k_norm.weight": (head,)}
    return shapes


def _latent_attention(config: Config, layer: int) -> Shapes:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    rank, latent, value = config["q_lora_rank"], config["kv_lora_rank"], config["v_head_dim"]
    plain, rotary = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
    shapes: Shapes = {
        "q_a_proj.weight": (rank, hidden),
        "q_a_layernorm.weight": (rank,),
        "q_b_proj.weight": (heads * (plain + rotary), rank),
        "kv_a_proj_with_mqa.weight": (latent + rotary, hidden),
        "kv_a_layernorm.weight": (latent,),
        "kv_b_proj.weight": (heads * (plain + value), latent),
        "o_proj.weight": (hidden, heads * value),
    }
    if [*config["indexer_types"], "full"][layer] == "shared":  # The MTP layer has its own.
        return shapes
    index_heads, index = config["index_n_heads"], config["index_head_dim"]
    return shapes | {
        "indexer.wq_b.weight": (index_heads * index, rank),
        "indexer.wk.weight": (index, hidden),
        "indexer.k_norm.weight": (index,),
        "indexer.k_norm.bias": (index,),
        "indexer.weights_proj.weight": (index_heads, hidden),
    }


def _mlp(config: Config, layer: int, stacked: bool) -> Shapes:
    hidden = config["hidden_size"]
    count = config.get("num_experts") or config.get("n_routed_experts")
    dense = config.get("mlp_only_layers", range(config.get("first_k_dense_replace", 0)))
    if not count or layer in dense:
        return _ffn(hidden, config["intermediate_size"])
    width = config["moe_intermediate_size"]
    shapes: Shapes = {"gate.weight": (count, hidden)}
    if config["model_type"] == "glm_moe_dsa":
        shapes["gate.e_score_correction_bias"] = (count,)
        shapes |= _under("shared_experts", _ffn(hidden, width))
    if stacked:
        shapes["experts.gate_up_proj"] = (count, 2 * width, hidden)
        shapes["experts.down_proj"] = (count, hidden, width)
    else:
        for expert in range(count):
            shapes |= _under(f"experts.{expert}", _ffn(hidden, width))
    return shapes


def _layer(config: Config, layer: int, stacked: bool) -> Shapes:
    hidden = config["hidden_size"]
    is_latent = config["model_type"] == "glm_moe_dsa"
    norms = ["input_layernorm", "post_attention_layernorm"]
    shapes = _under("mlp", _mlp(config, layer, stacked))
    shapes |= _under(
        "self_attn", _latent_attention(config, layer) if is_latent else _attention(config)
    )
    if layer == config["num_hidden_layers"]:
        norms += ["enorm", "hnorm", "shared_head.norm"]
        shapes["eh_proj.weight"] = (hidden, 2 * hidden)
    return shapes | {f"{norm}.weight": (hidden,) for norm in norms}


def shapes_of(config: Config, stacked_experts: bool) -> Shapes:
    table = (config["vocab_size"], config["hidden_size"])
    shapes: Shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = table
    for layer in range(config["num_hidden_layers"] + config.get("num_nextn_predict_layers", 0)):
        shapes |= _under(f"model.layers.{layer}", _layer(config, layer, stacked_experts))
    return shapes
