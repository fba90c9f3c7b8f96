"""What FP8 weights, activations and KV cost a trained model, in Reprise and in PyTorch.

    PYTHONPATH=tests python3 tests/bench/fp8_accuracy.py --device cuda

It makes an FP8 copy of SmolLM2-135M-Instruct, and scores the start of a text with each form.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from support import checkpoints
from support.judge import logits_of
from support.quantise import to_fp8, write_quantised
from transformers.integrations.sdpa_attention import sdpa_attention_forward

WINDOWS, WINDOW_TOKENS, BLOCK = 4, 1024, 128


def round_inputs(_layer: Any, inputs: tuple[Any]) -> tuple[Any]:
    (x,) = inputs
    blocks = torch.nn.functional.pad(x.float(), (0, -x.shape[-1] % BLOCK)).unflatten(
        -1, (-1, BLOCK)
    )
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-19) / 448
    rounded = (blocks / scales).to(torch.float8_e4m3fn).float() * scales
    return (rounded.flatten(-2)[..., : x.shape[-1]].to(x.dtype),)


def round_heads(x: Any) -> Any:
    scales = (x.float().abs().amax(-1, keepdim=True).clamp(min=1e-19) / 448).log2().ceil().exp2()
    return ((x / scales).to(torch.float8_e4m3fn).float() * scales).to(x.dtype)


def attend_to_fp8(layer: Any, query: Any, key: Any, value: Any, *rest: Any, **named: Any) -> Any:
    return sdpa_attention_forward(
        layer, query, round_heads(key), round_heads(value), *rest, **named
    )


def pytorch_logits(
    folder: Path, ids: Any, fp8_activations: bool = False, fp8_kv: bool = False
) -> Any:
    transformers.AttentionInterface.register("fp8_kv", attend_to_fp8)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, attn_implementation="fp8_kv" if fp8_kv else "sdpa"
    )
    for layer in model.model.layers.modules():
        if fp8_activations and isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(round_inputs)
    with torch.no_grad():
        return model.to(ids.device)(ids).logits.float()


def scores(logits: Any, in_bf16: Any, ids: Any) -> str:
    """The perplexity, and the mean Kullback-Leibler divergence from the bf16 model."""
    own, base = logits.log_softmax(-1), in_bf16.log_softmax(-1)
    perplexity = own[:, :-1].gather(-1, ids[:, 1:, None]).mean().neg().exp()
    return f"{perplexity:.2f} | {(base.exp() * (base - own)).sum(-1).mean():.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--text", type=Path, default="/usr/share/common-licenses/GPL-3")
    arguments = parser.parse_args()

    source = checkpoints.real_model()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokens = tokenizer(arguments.text.read_text(encoding="utf-8")).input_ids
    if len(tokens) < WINDOWS * WINDOW_TOKENS:
        parser.error(f"the text has {len(tokens)} tokens, and needs {WINDOWS * WINDOW_TOKENS}")
    ids = torch.tensor(tokens[: WINDOWS * WINDOW_TOKENS], device=arguments.device).view(WINDOWS, -1)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        narrow, wide = write_quantised(source, scratch, to_fp8)

        def reprise_logits(folder: Path, *mode: str) -> Any:
            logits = logits_of(folder, ids.tolist(), arguments.device, scratch, *mode)
            return torch.from_numpy(logits).to(ids.device).view(*ids.shape, -1)

        forms = {
            "bf16": (reprise_logits(source), pytorch_logits(source, ids)),
            "FP8 weights": (reprise_logits(narrow), pytorch_logits(wide, ids)),
            "FP8 weights and activations": (
                reprise_logits(narrow, "fp8"),
                pytorch_logits(wide, ids, fp8_activations=True),
            ),
            "FP8 KV": (reprise_logits(source, "fp8-kv"), pytorch_logits(source, ids, fp8_kv=True)),
            "All three": (
                reprise_logits(narrow, "fp8-both"),
                pytorch_logits(wide, ids, fp8_activations=True, fp8_kv=True),
            ),
        }
    print("| Form | Perplexity | Divergence | In PyTorch: perplexity | Divergence |")
    print("|---|--:|--:|--:|--:|")
    for form, both in forms.items():
        cells = [scores(own, base, ids) for own, base in zip(both, forms["bf16"], strict=True)]
        print(f"| {form} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
