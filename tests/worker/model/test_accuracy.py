"""Our logits against transformers in fp32. The yardstick is the error of its own bf16 run.

$REPRISE_REAL_MODEL may name the real model's folder, or a cut of it, and $REPRISE_DATA_DIR the
folder that holds conversations/mt_bench_question.jsonl. Run with -s to see the errors.
"""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import checkpoints
from support.cut_model import write_cut
from support.devices import on_every_device
from support.programs import ROOT, run

ALLOWED_RATIO = 1.5

OWN_QUESTIONS = [
    "Why is the sky blue at noon and red at dusk? Answer for a child of eight.",
    "Write a Python function that merges two sorted lists, and give its running time.",
    "A train covers 210 km in 1 hour and 45 minutes. What is its mean speed? Show each step.",
    "Traduis en anglais : « Le phare s'allume dès que la nuit tombe sur le port. »",
    "Here are my notes from a meeting. "
    + " ".join(
        f"Item {n} was moved to week {n * 7 % 13}, since it needs item {n + 1}." for n in range(12)
    )
    + " Which items can start first?",
]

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


def questions():
    data = Path(os.environ.get("REPRISE_DATA_DIR", ROOT.parent / "shared/data"))
    path = data / "conversations/mt_bench_question.jsonl"
    if not path.exists():
        warnings.warn(f"{path} is absent, so the prompts are not MT-Bench's", stacklevel=1)
        return OWN_QUESTIONS
    # The file has eight categories of ten questions.
    return [json.loads(line)["turns"][0] for line in path.read_bytes().splitlines()[::10]]


class Judge:
    """What transformers makes of one checkpoint."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        self.vocabulary = len(tokenizer)
        self.prompts = [
            tokenizer.apply_chat_template(
                [{"role": "user", "content": question}], add_generation_prompt=True
            )["input_ids"]
            for question in questions()
        ]
        # Prompts start alike. Of the rows with equal prefixes, only one counts.
        prefixes = [tuple(ids[: end + 1]) for ids in self.prompts for end in range(len(ids))]
        self.distinct = list({prefix: row for row, prefix in enumerate(prefixes)}.values())
        self.truth = self._logits(torch.float32)
        self.bf16_error = self._error(self._logits(torch.bfloat16))

    def _logits(self, dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=dtype)
        with torch.no_grad():
            rows = [model(torch.tensor([prompt])).logits[0] for prompt in self.prompts]
        return torch.cat(rows)[:, : self.vocabulary].float().numpy()

    def _error(self, logits):
        """The root-mean-square error of each position."""
        return np.sqrt(np.square(logits - self.truth).mean(axis=1))[self.distinct]

    def ratio(self, device, scratch, folder=None):
        """Our error over bf16's: the worse of that overall and at the 99th percentile."""
        lines = "\n".join(" ".join(map(str, prompt)) for prompt in self.prompts)
        output = scratch / "logits"
        result = run("dump_logits", folder or self.folder, device, output, stdin=lines)
        assert result.returncode == 0, result.stderr
        error = self._error(np.fromfile(output, np.float32).reshape(self.truth.shape))
        output.unlink()
        overall = np.linalg.norm(error) / np.linalg.norm(self.bf16_error)
        tail = np.quantile(error, 0.99) / np.quantile(self.bf16_error, 0.99)
        print(f"{self.name}, {device}, {len(error)} positions: {overall=:.2f} {tail=:.2f}")
        assert np.isfinite(overall)
        return max(overall, tail)


def write_with_transformers(folder, family, dtype, shard_size, changes):
    fields = json.loads(json.dumps(checkpoints.tiny_config(family, **changes)))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**fields)
    )
    # They start as ones and zeros, which would hide a gain or a bias that is dropped or misplaced.
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            torch.nn.init.normal_(parameter, 0.0 if name.endswith("bias") else 1.0, 0.3)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    assert (folder / "model.safetensors.index.json").exists() == (shard_size != "1GB")
    checkpoints.write_text_files(folder)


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


def edit_tensors(folder, suffixes, change):
    for path in folder.glob("*.safetensors"):
        tensors = {
            name: change(tensor).contiguous() if name.endswith(suffixes) else tensor
            for name, tensor in load_file(path).items()
        }
        save_file(tensors, path)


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
    assert judge.ratio(device, tmp_path, faulty) > 2 * ALLOWED_RATIO


def test_both_spellings_of_rope_give_the_same_logits(judge_of, tmp_path):
    judge = judge_of("llama3-rope")
    older = shutil.copytree(judge.folder, tmp_path / "older")
    config = json.loads((older / "config.json").read_bytes())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (older / "config.json").write_text(json.dumps(config))
    assert judge.ratio("cpu", tmp_path, older) == judge.ratio("cpu", tmp_path)
