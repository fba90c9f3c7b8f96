"""Further families against transformers, judged as test_accuracy.py judges the first three."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from support import checkpoints
from support.devices import needs_gpu
from support.judge import (
    ALLOWED_RATIO,
    ALLOWED_RATIO_WITH_SELECTION,
    OWN_QUESTIONS,
    Judge,
    edit_tensors,
    logits_of,
    write_with_transformers,
)
from support.programs import run
from support.worker_peer import Mirror, Peer

GRANITE = {
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.263,
    "attention_multiplier": 0.1,
    "logits_scaling": 10.0,
    "rms_norm_eps": 0.5,  # Large enough to count.
    "head_dim": 16,
}
HYBRID = GRANITE | {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "shared_intermediate_size": 288,
    "mamba_n_heads": 4,
}
# Three quarters of a head of 16 turn. The prompts end within the original context.
LONGROPE = {
    "head_dim": 16,
    "pad_token_id": 0,
    "partial_rotary_factor": 0.75,
    "original_max_position_embeddings": 2048,
    "max_position_embeddings": 65536,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.5, 2.0, 3.0, 5.0, 8.0],
        "long_factor": [9.0] * 6,
    },
}
DEEPSEEK = {
    "num_key_value_heads": 6,
    "q_lora_rank": 48,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "head_dim": 16,
    "v_head_dim": 32,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 160,
    "initializer_range": 0.08,
    "rope_scaling": {
        "type": "yarn",
        "factor": 16.0,
        "original_max_position_embeddings": 256,
        "mscale": 0.4,
        "mscale_all_dim": 1.0,
    },
}
WINDOW = {"sliding_window": 19}  # The prompts are many times as long.
BOTH_KINDS = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
GPT_OSS = BOTH_KINDS | {
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "intermediate_size": 288,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "truncate": False,
        "original_max_position_embeddings": 280,  # Truncating would move both ends by most of 1.
    },
}
BIASES = ("o_proj.bias", "router.bias", "down_proj_bias")
GEMMA4 = BOTH_KINDS | {
    "hidden_size_per_layer_input": 0,
    "global_head_dim": 128,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": True,
}
GEMMA4_MOE = GEMMA4 | {
    "attention_k_eq_v": False,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 192,
}


def setting(path, value):
    """A fault that is planted by changing one key of the config."""

    def plant(folder):
        config = parent = json.loads((folder / "config.json").read_bytes())
        *steps, last = path.split(".")
        for step in steps:
            parent = parent[step]
        assert parent[last] != value
        parent[last] = value
        (folder / "config.json").write_text(json.dumps(config))

    return plant


def editing(suffixes, change):
    return lambda folder: edit_tensors(folder, suffixes, change)


def swap_halves(tensor):
    return tensor.roll(len(tensor) // 2, 0)


def enlarge_one_head(projection):
    """A norm over each head would undo this."""
    return torch.cat([projection[:64] * 4, projection[64:]])


def pair_neighbours(tensor):
    """In each index head, so that turning halves now turns what were neighbours."""
    order = [*range(0, 16, 2), *range(1, 16, 2), *range(16, 32)]
    return tensor.unflatten(0, (-1, 32))[:, order].flatten(0, 1)


# Name: the family, changes to the tiny config, and a fault in each of its features.
VARIANTS = {
    "granite": (
        "granite",
        GRANITE,
        {key: setting(key, 1) for key in GRANITE if key.endswith(("multiplier", "scaling"))}
        | {"epsilon": setting("rms_norm_eps", 0.5 * 0.263**2)},
    ),
    "granite4": (
        "granitemoehybrid",
        HYBRID | {"position_embedding_type": "rope"},
        {"gate": editing("input_linear.weight", swap_halves)},
    ),
    "granite4-nope": (
        "granitemoehybrid",
        HYBRID | {"position_embedding_type": "nope"},
        {"rope": setting("position_embedding_type", "rope")},
    ),
    "mistral": ("mistral", WINDOW, {"window": setting("sliding_window", 20)}),
    "ministral": (
        "ministral",
        WINDOW | {"layer_types": ["full_attention", "sliding_attention"]},
        {"layers": setting("layer_types", ["sliding_attention"] * 2)},
    ),
    "phi3": (
        "phi3",
        WINDOW | {"head_dim": 16, "pad_token_id": 0},
        {"window": setting("sliding_window", 20), "gate": editing("up_proj.weight", swap_halves)},
    ),
    "phi4": (
        "phi3",
        LONGROPE,
        {
            "list": setting("rope_parameters.short_factor", [9.0] * 6),
            "magnitude": setting("max_position_embeddings", 2048),
        },
    ),
    "smollm3": (
        "smollm3",
        {"no_rope_layer_interval": 2, "pad_token_id": 0},
        {"rope": setting("no_rope_layers", [1, 1])},
    ),
    "olmo2": (
        "olmo2",
        {},
        {
            "across": editing("k_proj.weight", enlarge_one_head),
            "result": editing("post_feedforward_layernorm.weight", torch.ones_like),
        },
    ),
    "deepseek3": (
        "deepseek_v3",
        DEEPSEEK,
        {
            "groups": setting("n_group", 1),
            "scores": setting("rope_parameters.mscale_all_dim", 0.4),
            "rotary": setting("rope_parameters.mscale", 1.0),
        },
    ),
    "deepseek3.2": (
        "deepseek_v32",
        DEEPSEEK | {"index_n_heads": 16, "index_head_dim": 32, "index_topk": 24},
        {
            "halves": editing(
                ("wq_b.weight", "wk.weight", "k_norm.weight", "k_norm.bias"), pair_neighbours
            )
        },
    ),
    "gpt-oss": (
        "gpt_oss",
        GPT_OSS,
        {
            "window": setting("sliding_window", 20),
            "sinks": editing("sinks", swap_halves),
            "yarn": setting("rope_parameters.truncate", True),
            "gate": editing("gate_up_proj_bias", lambda bias: bias.roll(1, 1)),
        }
        | {name: editing(name, torch.zeros_like) for name in BIASES},
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4,
        {
            "window": setting("sliding_window", 20),
            "turned": setting("rope_parameters.full_attention.partial_rotary_factor", 0.5),
            "cap": setting("final_logit_softcapping", None),
            "scalar": editing("layer_scalar", torch.ones_like),
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4_MOE,
        {
            name: editing(name, torch.ones_like)
            for name in ("router.scale", "per_expert_scale", "layernorm_1.weight")
        },
    ),
}


def with_heads_of(size):
    return {"head_dim": size, "hidden_size": 6 * size, "initializer_range": 0.06}


# CUDA has no heads as small as these variants'.
PUBLISHED_LATENT = {
    "kv_lora_rank": 512,
    "q_lora_rank": 64,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "head_dim": 64,
    "v_head_dim": 128,
    "initializer_range": 0.06,
}
CUDA_SIZES = dict.fromkeys(["granite", "granite4", "granite4-nope"], with_heads_of(64)) | {
    "deepseek3": PUBLISHED_LATENT,
    "deepseek3.2": PUBLISHED_LATENT | {"index_n_heads": 64, "index_head_dim": 128},
    "gemma4": {"head_dim": 256, "global_head_dim": 512},  # The published ones.
    "phi3": with_heads_of(96),
    "phi4": with_heads_of(64)
    | {
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 3.0] * 12,
            "long_factor": [9.0] * 24,
        }
    },
}


def write_variant(name, folder, more=None):
    family, changes, _ = VARIANTS[name]
    write_with_transformers(folder, family, "bfloat16", "1GB", changes | (more or {}))
    generator = torch.Generator().manual_seed(0)

    def redraw(suffix, mean, deviation):
        edit_tensors(folder, suffix, lambda old: old.normal_(mean, deviation, generator=generator))

    redraw("correction_bias", 0, 0.1)
    if family == "gpt_oss":
        redraw("gate_up_proj_bias", 0, 4)  # Many gates reach their limit.
        redraw("down_proj", 0, 0.005)  # Or the experts would drown attention out.
        redraw("down_proj_bias", 0, 0.5)
        redraw("sinks", 3, 3)
    if family == "gemma4_text":
        redraw("layer_scalar", 0.5, 0.1)
        redraw("q_norm.weight", 0.15, 0.05)  # Nothing else scales the scores.
    return folder


@pytest.fixture(scope="module", params=VARIANTS)
def judge(request, tmp_path_factory):
    name = request.param
    return Judge(name, write_variant(name, tmp_path_factory.mktemp(name)))


def excess(judge, scratch, folder=None, device="cpu"):
    """Our error as a multiple of the most that is allowed."""
    if not {"num_experts_per_tok", "top_k_experts"} & set(VARIANTS[judge.name][1]):
        return judge.ratio(device, scratch, folder) / ALLOWED_RATIO
    return max(judge.ratios_with_selection(device, scratch, folder)) / ALLOWED_RATIO_WITH_SELECTION


def test_logits_are_as_accurate_as_bf16_until_a_fault_is_planted(judge, tmp_path):
    assert excess(judge, tmp_path) <= 1
    for name, plant in VARIANTS[judge.name][2].items():
        faulty = shutil.copytree(judge.folder, tmp_path / name)
        plant(faulty)
        assert excess(judge, tmp_path, faulty) > 1.5, name


def test_every_bit_is_the_same_cached_batched_restored_and_on_four_ranks(judge):
    result = run("reprise", "verify", f"--model={judge.folder}", "--device=cpu", "--tp=4")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout


@needs_gpu
@pytest.mark.parametrize("name", VARIANTS)
def test_a_family_is_as_accurate_and_as_exact_on_cuda(name, tmp_path):
    folder = write_variant(name, tmp_path / "model", CUDA_SIZES.get(name))
    assert excess(Judge(name, folder), tmp_path, device="cuda") <= 1
    result = run("reprise", "verify", f"--model={folder}", "--device=cuda", "--tp=4", "--share-gpu")
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_longer_context_has_the_long_factors_and_another_fingerprint(launch, tmp_path):
    """transformers takes them too, for a prompt that is longer than the original context."""
    folder = write_variant("phi4", tmp_path / "model", {"original_max_position_embeddings": 64})
    judge = Judge("phi4", folder, OWN_QUESTIONS[-1:])
    assert judge.ratio("cpu", tmp_path) <= ALLOWED_RATIO
    flags = ([], ["--max-context=64"], ["--max-context=65"], ["--max-context=999"])
    described = [Mirror(Peer(launch.worker(folder, *each))).description for each in flags]
    assert [each.max_context for each in described] == [64, 64, 65, 999]
    usual, shortened, extended, longer = (each.fingerprint for each in described)
    assert usual == shortened != extended == longer


def test_kimis_type_drafts_with_an_mtp_layer_that_attends_to_all_keys(tmp_path):
    config = checkpoints.tiny_config("kimi_k2", **DEEPSEEK, num_nextn_predict_layers=1)
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ("--random-weights", "--device=cpu", "--draft=mtp")
    result = run("reprise", "verify", f"--model={tmp_path}", *flags)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("published_names", [True, False])
@pytest.mark.parametrize(
    ("outer", "inner"),
    [("gemma3", "gemma3_text"), ("gemma4", "gemma4_text"), ("mistral3", "mistral")],
)
def test_a_model_with_a_tower_has_the_bits_of_its_text_model(
    outer, inner, published_names, tmp_path
):
    changes = GEMMA4 | {"tie_word_embeddings": False} if outer == "gemma4" else {}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model(
        outer,
        text_config=checkpoints.tiny_config(inner, architectures=None, **changes),
        vision_config=sizes | {"num_hidden_layers": 1},
        tie_word_embeddings=False,
    )
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    whole.save_pretrained(tmp_path / "whole", save_original_format=published_names)
    text = transformers.AutoModelForCausalLM.from_config(config.text_config)
    text.model, text.lm_head = whole.model.language_model, whole.lm_head
    text.save_pretrained(tmp_path / "text")
    prompts = [[5, 6, 7, 8]]
    expected = logits_of(tmp_path / "text", prompts, "cpu", tmp_path)
    assert logits_of(tmp_path / "whole", prompts, "cpu", tmp_path).tobytes() == expected.tobytes()
    assert np.ptp(expected) > 0
