"""llama.cpp as cpu_comparison.py runs it: in this process, through its C API, with no sampler."""

import json
import logging
import time
from pathlib import Path

import gguf
import llama_cpp as api
import numpy
import torch
from safetensors.torch import load_file


def write_gguf(checkpoint: Path, path: Path) -> None:
    """Converts a bf16 Llama checkpoint with plain RoPE. Matrices keep their bits."""
    config = json.loads((checkpoint / "config.json").read_text())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_dim = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where the checkpoint pairs the halves of a head.
            tensor = (
                tensor.view(-1, 2, head_dim // 2, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
            )
        their_name = names.get_name(name, try_suffixes=[".weight"])
        if their_name is None:
            raise ValueError(f"llama.cpp has no name for the tensor {name}")
        if tensor.dim() == 1:
            writer.add_tensor(their_name, tensor.float().numpy())
        else:
            bits = tensor.contiguous().view(torch.uint8).numpy()
            writer.add_tensor(their_name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def build_description() -> str:
    features = api.llama_print_system_info().decode()
    return f"llama-cpp-python {api.__version__}, {features}"


class LlamaCpp:
    """One context with room for `sequences` of `tokens` each. Times are in seconds."""

    def __init__(self, path: Path, threads: int, flash: bool, sequences: int, tokens: int) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        settings = api.llama_context_default_params()
        settings.n_ctx = sequences * tokens
        settings.n_seq_max = sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self._context = api.llama_init_from_model(model, settings)
        self._batch = api.llama_batch_init(tokens, 0, 1)

    def first_token(self, prompt: list[int]) -> float:
        self._forget()
        return self._prefill(0, prompt)

    def decode_step(self, prompts: list[list[int]], steps: int) -> float:
        self._forget()
        for sequence, prompt in enumerate(prompts):
            self._prefill(sequence, prompt)
        seconds = 0.0
        for step in range(steps):
            rows = [(sequence, len(p) + step, p[0], True) for sequence, p in enumerate(prompts)]
            seconds += self._run(rows)
        return seconds / steps

    def greedy_reply(self, prompt: list[int], tokens: int) -> list[int]:
        self.first_token(prompt)
        reply: list[int] = []
        for position in range(len(prompt), len(prompt) + tokens):
            logits = api.llama_get_logits_ith(self._context, -1)
            reply.append(int(numpy.ctypeslib.as_array(logits, [self._vocabulary]).argmax()))
            self._run([(0, position, reply[-1], True)])
        return reply

    def _forget(self) -> None:
        api.llama_memory_clear(api.llama_get_memory(self._context), False)

    def _prefill(self, sequence: int, prompt: list[int]) -> float:
        last = len(prompt) - 1
        return self._run([(sequence, at, token, at == last) for at, token in enumerate(prompt)])

    def _run(self, rows: list[tuple[int, int, int, bool]]) -> float:
        """Times one call on rows of a sequence, a position, a token and whether to give logits."""
        batch = self._batch
        batch.n_tokens = len(rows)
        for i, row in enumerate(rows):
            batch.seq_id[i][0], batch.pos[i], batch.token[i], batch.logits[i] = row
            batch.n_seq_id[i] = 1
        start = time.monotonic()
        if status := api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return time.monotonic() - start
