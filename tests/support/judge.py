"""transformers as the judge of our logits, and checkpoints that it writes with random weights."""

import json

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import checkpoints
from support.programs import run
from support.public_data import DATA

# The most that our error may be, as a multiple of the error of transformers' own bf16 run. Dense
# models measure 0.75 to 0.96. The margin is for the yardstick, which depends on the kernels that
# PyTorch picks for a processor.
ALLOWED_RATIO = 1.1
# Where experts or keys are selected, a near tie falls either way in either run, so the ratios
# spread further: they measure 0.71 to 1.12.
ALLOWED_RATIO_WITH_SELECTION = 1.25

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


def questions():
    path = DATA / "conversations/mt_bench_question.jsonl"
    if not path.exists():
        return OWN_QUESTIONS
    # The file has eight categories of ten questions.
    return [json.loads(line)["turns"][0] for line in path.read_bytes().splitlines()[::10]]


def logits_of(folder, prompts, device, scratch, *mode):
    """Our logits at every position of `prompts`, which are lists of ids, end to end."""
    lines = "\n".join(" ".join(map(str, prompt)) for prompt in prompts)
    output = scratch / "logits"
    result = run("dump_logits", folder, device, output, *mode, stdin=lines)
    assert result.returncode == 0, result.stderr
    logits = np.fromfile(output, np.float32)
    output.unlink()
    return logits


class Judge:
    """What transformers makes of one checkpoint."""

    def __init__(self, name, folder, asked=None):
        self.name, self.folder = name, folder
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        self.vocabulary = len(tokenizer)
        self.prompts = [
            tokenizer.apply_chat_template(
                [{"role": "user", "content": question}], add_generation_prompt=True
            )["input_ids"]
            for question in asked or questions()
        ]
        # Prompts start alike. Of the rows with equal prefixes, only one counts.
        prefixes = [tuple(ids[: end + 1]) for ids in self.prompts for end in range(len(ids))]
        self.distinct = list({prefix: row for row, prefix in enumerate(prefixes)}.values())
        self.truth = self._logits(torch.float32)
        self.bf16_error = self.error(self._logits(torch.bfloat16))

    def load(self, dtype):
        return transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=dtype)

    def _logits(self, dtype):
        model = self.load(dtype)
        with torch.no_grad():
            rows = [model(torch.tensor([prompt])).logits[0] for prompt in self.prompts]
        return torch.cat(rows)[:, : self.vocabulary].float().numpy()

    def error(self, logits):
        """The root-mean-square error of each position."""
        return np.sqrt(np.square(logits - self.truth).mean(axis=1))[self.distinct]

    def our_logits(self, device, scratch, folder=None):
        logits = logits_of(folder or self.folder, self.prompts, device, scratch)
        return logits.reshape(self.truth.shape)

    def ratio(self, device, scratch, folder=None):
        """Our error over bf16's: the worse of that overall and at the 99th percentile."""
        error = self.error(self.our_logits(device, scratch, folder))
        overall = np.linalg.norm(error) / np.linalg.norm(self.bf16_error)
        tail = np.quantile(error, 0.99) / np.quantile(self.bf16_error, 0.99)
        print(f"{self.name}, {device}, {len(error)} positions: {overall=:.2f} {tail=:.2f}")
        assert np.isfinite(overall)
        return max(overall, tail)

    def ratios_with_selection(self, device, scratch, folder=None):
        """Our error over bf16's, overall and at the median position.

        A near tie that rounding decides the other way swaps a key or an expert, in transformers'
        bf16 run as in ours. Those few positions make up most of the overall error, and the median
        sees past them.
        """
        error = self.error(self.our_logits(device, scratch, folder))
        overall = np.linalg.norm(error) / np.linalg.norm(self.bf16_error)
        median = np.median(error) / np.median(self.bf16_error)
        print(f"{self.name}, {device}, {len(error)} positions: {overall=:.2f} {median=:.2f}")
        assert np.isfinite(overall)
        return overall, median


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


def edit_tensors(folder, suffixes, change):
    for path in folder.glob("*.safetensors"):
        tensors = {
            name: change(tensor).contiguous() if name.endswith(suffixes) else tensor
            for name, tensor in load_file(path).items()
        }
        save_file(tensors, path)
