"""Our logits against transformers in fp32. The yardstick is the error of its own bf16 run.

$REPRISE_REAL_MODEL may name the real model's folder, or a cut of it, and $REPRISE_DATA_DIR the
folder that holds conversations/mt_bench_question.jsonl. Run with -s to see the errors.
"""

import json
import shutil

import pytest
import torch
import transformers
from support import checkpoints
from support.cut_model import write_cut
from support.devices import on_every_device
from support.judge import ALLOWED_RATIO, Judge, edit_tensors, write_with_transformers

# The original contexts are shorter than the prompts, so that scaling changes the logits.
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
YARN_TUNED = YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False, "attention_factor": 0.9}

# Name: the family, the stored type, the size of a shard, and changes to the tiny config.
VARIANTS = {
    "llama": ("llama", "bfloat16", "1GB", {"tie_word_embeddings": True}),
    "llama3-rope": ("llama", "float32", "600KB", {"rope_scaling": LLAMA3, "head_dim": 128}),
    "qwen2": ("qwen2", "float16", "300KB", {"num_key_value_heads": 2}),
    "qwen2-yarn": (
        "qwen2",
        "bfloat16",
        "1GB",
        {"rope_scaling": YARN, "max_position_embeddings": 1024, "num_key_value_heads": 6},
    ),
    "qwen3": ("qwen3", "bfloat16", "1GB", {"head_dim": 128, "tie_word_embeddings": True}),
    "qwen3-yarn": (
        "qwen3",
        "float16",
        "1GB",
        {"rope_scaling": YARN_TUNED, "max_position_embeddings": 1024, "num_key_value_heads": 1},
    ),
}


@pytest.fixture(scope="module")
def judge_of(tmp_path_factory):
    """The judge of a variant, or of "real" or "real-cut", made when it is first needed."""
    transformers.logging.disable_progress_bar()
    judges = {}

    def folder_of(name):
        if name == "real":
            return checkpoints.real_model()
        folder = tmp_path_factory.mktemp(name, numbered=False)
        if name == "real-cut":
            return write_cut(checkpoints.real_model(), folder)
        write_with_transformers(folder, *VARIANTS[name])
        return folder

    def judge(name):
        if name not in judges:
            judges[name] = Judge(name, folder_of(name))
        return judges[name]

    return judge


@on_every_device
@pytest.mark.parametrize("name", [*VARIANTS, "real-cut", "real"])
def test_logits_are_as_accurate_as_bf16(judge_of, name, device, tmp_path):
    assert judge_of(name).ratio(device, tmp_path) <= ALLOWED_RATIO


# Each fault is planted in a copy of the checkpoint, so that a correct decoder computes from the
# copy what a faulty one would from the original.


def head_dim_of(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def pair_neighbours(folder, config):
    """RoPE turns element 2i with 2i + 1, and not i with i + head_dim / 2."""
    size = head_dim_of(config)
    order = [*range(0, size, 2), *range(1, size, 2)]
    modules = ("q_proj", "k_proj", "q_norm", "k_norm")
    suffixes = tuple(f"{module}.{kind}" for module in modules for kind in ("weight", "bias"))
    edit_tensors(folder, suffixes, lambda t: t.unflatten(0, (-1, size))[:, order].flatten(0, 1))


def misdirect_two_heads(folder, config):
    """In the first layer, the first query head and the last read each other's KV head."""
    size = head_dim_of(config)
    last = config["num_attention_heads"] - 1
    order = torch.arange((last + 1) * size).view(-1, size)[[last, *range(1, last), 0]].flatten()
    prefix = "layers.0.self_attn"
    edit_tensors(folder, (f"{prefix}.q_proj.weight", f"{prefix}.q_proj.bias"), lambda t: t[order])
    edit_tensors(folder, f"{prefix}.o_proj.weight", lambda t: t[:, order])


def ignore_rope_scaling(folder, config):
    config["rope_parameters"]["rope_type"] = "default"
    (folder / "config.json").write_text(json.dumps(config))


@on_every_device
@pytest.mark.parametrize(
    ("name", "plant"),
    [
        *(
            (name, plant)
            for name in ("llama", "qwen2", "qwen3", "real-cut")
            for plant in (pair_neighbours, misdirect_two_heads)
        ),
        ("llama3-rope", ignore_rope_scaling),
        ("qwen2-yarn", ignore_rope_scaling),
    ],
)
def test_a_planted_fault_exceeds_the_bound(judge_of, name, plant, device, tmp_path):
    judge = judge_of(name)
    faulty = shutil.copytree(judge.folder, tmp_path / "faulty")
    plant(faulty, json.loads((faulty / "config.json").read_bytes()))
    assert judge.ratio(device, tmp_path, faulty) > 3 * ALLOWED_RATIO


def test_both_spellings_of_rope_give_the_same_logits(judge_of, tmp_path):
    judge = judge_of("llama3-rope")
    older = shutil.copytree(judge.folder, tmp_path / "older")
    config = json.loads((older / "config.json").read_bytes())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (older / "config.json").write_text(json.dumps(config))
    assert judge.ratio("cpu", tmp_path, older) == judge.ratio("cpu", tmp_path)
