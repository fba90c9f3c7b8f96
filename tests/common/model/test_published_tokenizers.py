"""Whole folders in the forms that Gemma, Mistral, Phi-3, Llama 2 and Kimi publish."""

import base64
import json
import random

import pytest
import tiktoken
from support import byte_fallback, checkpoints
from support.patterns import KIMI
from support.programs import run

WORDS = [
    "the",
    "The",
    "theme",
    "HTTPServer",
    "it's",
    " ",
    " ",
    "  ",
    "\n",
    "12345",
    "/",
    "中文",
    "é",
]


def sentence(seed, count, words=WORDS):
    return "".join(random.Random(seed).choices(words, k=count))


def try_tokenize(folder, prompt):
    return run("reprise", "tokenize", f"--model={folder}", stdin=json.dumps({"prompt": prompt}))


def tokenize(folder, prompt):
    result = try_tokenize(folder, prompt)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("family", "form", "settings"),
    [
        ("gemma3_text", "gemma", {"tokenizer_class": "GemmaTokenizer"}),
        ("mistral", "mistral", {"add_prefix_space": True, "legacy": False}),
        ("phi3", "phi3", {"legacy": False}),
        ("llama", "phi3", {}),
        ("llama", "phi3", {"legacy": True}),
        ("llama", "mistral", {"add_prefix_space": False}),
    ],
)
def test_byte_fallback_equals_auto_tokenizer(family, form, settings, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = byte_fallback.train(form, (sentence(seed, 5) for seed in range(300)), 350)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<pad>", "<mask>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    usual = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(usual | settings))
    (tmp_path / "config.json").write_text(json.dumps(checkpoints.tiny_config(family)))
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    for text in ("the<s>theme</s> The😀\t", " " + sentence(1, 300, [*WORDS, "<s>", "ñ"])):
        ids = theirs.encode(text)
        assert tokenize(tmp_path, text)["tokens"] == ids
        assert tokenize(tmp_path, ids)["prompt"] == theirs.decode(ids)


@pytest.fixture
def kimi(tmp_path):
    """A folder, and what its Python class would make with tiktoken."""
    pieces = [sentence(seed, 3).encode() for seed in range(200)]
    parts = {
        piece[start : start + size]
        for piece in pieces
        for start in (0, 1, 3)
        for size in range(2, 7)
    }
    longer = sorted((part for part in parts if len(part) > 1), key=lambda part: (len(part), part))
    ranks = {token: rank for rank, token in enumerate([bytes([b]) for b in range(256)] + longer)}
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    named = {len(ranks): "[BOS]", len(ranks) + 2: "<|im_end|>", len(ranks) + 255: "[PAD]"}
    settings = {
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "added_tokens_decoder": {
            id: {"content": text, "special": True} for id, text in named.items()
        },
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text(json.dumps(checkpoints.tiny_config()))
    ids = range(len(ranks), len(ranks) + 256)
    special = {named.get(id, f"<|reserved_token_{id}|>"): id for id in ids}
    return tmp_path, tiktoken.Encoding(
        "kimi", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special
    )


def test_kimis_list_gives_what_tiktoken_gives(kimi):
    folder, theirs = kimi
    text = sentence(2, 3000, [*WORDS * 30, *sorted(theirs.special_tokens_set), "😀"])
    ids = theirs.encode(text, allowed_special="all")
    assert tokenize(folder, text)["tokens"] == ids
    random.Random(0).shuffle(ids)
    assert tokenize(folder, ids)["prompt"] == theirs.decode(ids)


@pytest.mark.parametrize("line", ["YWJj", "YWJj 5", "YWJj 99999", "!!! {next}", "YQ== {next}"])
def test_a_damaged_list_is_named(kimi, line):
    folder, theirs = kimi
    with (folder / "tiktoken.model").open("a") as file:
        file.write(line.format(next=theirs.n_vocab - 256))
    assert "tiktoken.model: the" in try_tokenize(folder, "a").stderr
