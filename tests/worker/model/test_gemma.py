"""Gemma 3 against transformers, judged as test_accuracy.py judges the other families."""

import json
import shutil

import pytest
from support.devices import on_every_device
from support.judge import ALLOWED_RATIO, Judge, edit_tensors, write_with_transformers
from support.programs import run

# The prompts are many times the window, and the longest crosses a boundary between spans of keys.
CHANGES = {
    "architectures": ["Gemma3ForCausalLM"],
    "num_hidden_layers": 4,
    "sliding_window": 19,
    "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 40,
    "rope_local_base_freq": 300.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "tie_word_embeddings": True,
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma")
    write_with_transformers(folder, "gemma3_text", "bfloat16", "1GB", CHANGES)
    return Judge("gemma3", folder)


@on_every_device
def test_logits_are_as_accurate_as_bf16(judge, device, tmp_path):
    assert judge.ratio(device, tmp_path) <= ALLOWED_RATIO


def widen_the_window_by_one(folder, config):
    config["sliding_window"] += 1


def scale_scores_by_the_heads_size(folder, config):
    config["query_pre_attn_scalar"] = config["head_dim"]


def rotate_all_layers_alike(folder, config):
    config["rope_parameters"]["sliding_attention"] = config["rope_parameters"]["full_attention"]


def ignore_rope_scaling(folder, config):
    config["rope_parameters"]["full_attention"]["rope_type"] = "default"


def take_gains_as_stored(folder, config):
    edit_tensors(folder, "post_feedforward_layernorm.weight", lambda gain: gain - 1)


@pytest.mark.parametrize(
    "plant",
    [
        widen_the_window_by_one,
        scale_scores_by_the_heads_size,
        rotate_all_layers_alike,
        ignore_rope_scaling,
        take_gains_as_stored,
    ],
)
def test_a_planted_fault_exceeds_the_bound(judge, plant, tmp_path):
    faulty = shutil.copytree(judge.folder, tmp_path / "faulty")
    config = json.loads((faulty / "config.json").read_bytes())
    plant(faulty, config)
    (faulty / "config.json").write_text(json.dumps(config))
    assert judge.ratio("cpu", tmp_path, faulty) > 2 * ALLOWED_RATIO


@on_every_device
def test_every_bit_is_the_same_cached_batched_restored_and_on_four_ranks(judge, device):
    ranks = ["--tp=4", "--share-gpu"] if device == "cuda" else ["--tp=4"]
    result = run("reprise", "verify", f"--model={judge.folder}", f"--device={device}", *ranks)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 against 4" in result.stdout
