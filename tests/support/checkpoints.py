"""Checkpoints for tests: tiny ones that are written on the spot, and the real small model.

Nothing here imports PyTorch, so a tiny checkpoint takes a fraction of a second.
"""

import functools
import json
import os
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FAMILIES = ("llama", "qwen2", "qwen3")
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# These take the ids 0, 1 and 2.
PAD, TURN_START, TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
TOKENIZER_SIZE = 400

CHAT_TEMPLATE = (
    "{% for turn in messages %}"
    "<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_CORPUS = """
system user assistant
The lighthouse keeper counted the ships that passed each night, and wrote their names in a book.
When the weather turned, she lit the lamp early and waited for the fishing boats to come home.
Hello! What is the capital of France? Tell me a short story about a river, a bridge and a town.
Please explain how this works, then give three examples and say which of them you would choose.
One question has one answer, whether it is asked first or last, alone or among a thousand others.
"""


@functools.cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=[PAD, TURN_START, TURN_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_CORPUS], trainer)
    assert tokenizer.get_vocab_size() == TOKENIZER_SIZE
    return tokenizer.to_str()


def write_text_files(folder, chat_template=CHAT_TEMPLATE):
    """Writes a byte-level BPE tokenizer of TOKENIZER_SIZE ids, its settings and a template."""
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": TURN_END}
    (folder / "tokenizer.json").write_text(_trained_tokenizer(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(chat_template, encoding="utf-8")


def tiny_config(family="llama", **overrides):
    """A config.json that every backend can run. Its embedding has rows that are no token."""
    return {
        "architectures": [f"{family.capitalize()}ForCausalLM"],
        "model_type": family,
        "num_hidden_layers": 2,
        "hidden_size": 96,
        "intermediate_size": 320,
        "num_attention_heads": 6,
        "num_key_value_heads": 3,
        "head_dim": 64,
        "vocab_size": TOKENIZER_SIZE + 16,
        "max_position_embeddings": 4096,
        "rope_theta": 50000.0,
        "rms_norm_eps": 1e-6,
        "initializer_range": 0.12,
        "tie_word_embeddings": False,
        "eos_token_id": 2,
    } | overrides


def tensor_shapes(config):
    hidden, ffn, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.o_proj.weight": (hidden, queries),
        "mlp.gate_proj.weight": (ffn, hidden),
        "mlp.up_proj.weight": (ffn, hidden),
        "mlp.down_proj.weight": (hidden, ffn),
    }
    for name, rows in (("q", queries), ("k", keys), ("v", keys)):
        layer[f"self_attn.{name}_proj.weight"] = (rows, hidden)
        if config["model_type"] == "qwen2":
            layer[f"self_attn.{name}_proj.bias"] = (rows,)
        if config["model_type"] == "qwen3" and name != "v":
            layer[f"self_attn.{name}_norm.weight"] = (head,)
    shapes = {
        "model.embed_tokens.weight": (config["vocab_size"], hidden),
        "model.norm.weight": (hidden,),
    }
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def random_tensors(config, seed=0):
    """Every tensor that `config` needs, by name, in float32."""
    generator = np.random.default_rng(seed)
    return {
        name: generator.normal(
            1.0 if name.endswith("norm.weight") else 0.0, config["initializer_range"], shape
        ).astype(np.float32)
        for name, shape in tensor_shapes(config).items()
    }


def write_safetensors(path, tensors):
    """Stores float32 arrays as bf16, cutting off their low bits."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, tensor in tensors.items():
        start = len(data)
        data += (np.ascontiguousarray(tensor).view(np.uint32) >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_checkpoint(
    folder, family="llama", *, seed=0, chat_template=CHAT_TEMPLATE, edit=None, **overrides
):
    """Writes a tiny checkpoint that can be served, and returns its folder.

    `overrides` replace fields of config.json. `edit` may change the dict of tensors before it is
    stored. Replies are noise, and end early only by chance.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = tiny_config(family, **overrides)
    tensors = random_tensors(config, seed)
    if edit:
        edit(tensors)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_safetensors(folder / "model.safetensors", tensors)
    write_text_files(folder, chat_template)
    return folder


@functools.cache
def real_model():
    """The folder that $REPRISE_REAL_MODEL names, or else REAL_MODEL, downloaded if need be."""
    if folder := os.environ.get("REPRISE_REAL_MODEL"):
        return Path(folder).resolve()
    return _download(REAL_MODEL)


def tool_calling_model():
    """The folder of a small model that was trained to call tools, downloaded if need be."""
    return _download("ibm-granite/granite-4.0-350m", "chat_template.jinja")


def _download(model, *more_names):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    names = (
        "config.json",
        "generation_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "model.safetensors",
        *more_names,
    )
    paths = [try_to_load_from_cache(model, name) or hf_hub_download(model, name) for name in names]
    return Path(paths[0]).parent
