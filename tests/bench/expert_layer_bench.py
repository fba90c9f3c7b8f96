"""Times one expert layer of GLM-5.2 on a GPU, beside the card's limits and transformers.

Run it from the repository's root, after `./run test` has built the benchmarks:

    PYTHONPATH=tests python3 tests/bench/expert_layer_bench.py

A layer is the difference between models of three and two, so the embedding and the head cancel.
Each has its own indexer. The run ends with FP8 and drafts on the Llama-3.1-8B shape. It prints
Markdown tables, and needs PyTorch, transformers and about 70 GB of GPU memory.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from support.programs import program

Config = dict[str, Any]
SHAPES = Path(__file__).parent / "shapes"
NVFP4_BYTES = 4.5 / 8  # For a weight, with its share of a scale.
DRAFTS = 4


@dataclass
class Setup:
    device: str
    glm: Config
    dense: Config
    context: int = 32768  # Of the decode step.
    prefill: int = 8192
    copy_elements: int = 1 << 30
    product_size: int = 8192

    @classmethod
    def real(cls) -> "Setup":
        shapes = [SHAPES / name / "config.json" for name in ("glm-5.2", "llama-3.1-8b")]
        glm, dense = (json.loads(path.read_bytes()) for path in shapes)
        glm |= {"vocab_size": 1024, "first_k_dense_replace": 0, "index_topk_freq": 1}
        return cls("cuda", glm, dense)

    @classmethod
    def tiny(cls) -> "Setup":
        real = cls.real()
        glm = real.glm | {"hidden_size": 256, "num_attention_heads": 4, "q_lora_rank": 128}
        glm |= {"index_topk": 32, "n_routed_experts": 16, "moe_intermediate_size": 128}
        dense = real.dense | {"num_hidden_layers": 2, "hidden_size": 256, "vocab_size": 1024}
        dense |= {"intermediate_size": 512, "num_attention_heads": 2, "num_key_value_heads": 2}
        return cls("cpu", glm, dense, 256, 128, 1 << 22, 256)


@dataclass
class Times:
    decode_ms: float
    prefill_ms: float
    expert_load: str = ""


def routed_weights(glm: Config) -> int:
    """Those that one token uses."""
    return int(glm["num_experts_per_tok"] * 3 * glm["moe_intermediate_size"] * glm["hidden_size"])


def other_weights(glm: Config) -> int:
    hidden, heads, rank = glm["hidden_size"], glm["num_attention_heads"], glm["q_lora_rank"]
    latent, value = glm["kv_lora_rank"], glm["v_head_dim"]
    plain, rotary = glm["qk_nope_head_dim"], glm["qk_rope_head_dim"]
    attention = hidden * (rank + latent + rotary)
    attention += heads * (rank * (plain + rotary) + latent * (plain + value) + value * hidden)
    index_heads, index_dim = glm["index_n_heads"], glm["index_head_dim"]
    indexer = rank * index_heads * index_dim + hidden * (index_dim + index_heads)
    shared = glm["n_shared_experts"] * 3 * glm["moe_intermediate_size"] * hidden
    return int(attention + indexer + shared + glm["n_routed_experts"] * hidden)


def decode_bytes(setup: Setup, routed_weight_bytes: float) -> float:
    """The weights that it uses, every index key, and the selected latents."""
    glm = setup.glm
    cached = setup.context * glm["index_head_dim"]
    cached += min(setup.context, glm["index_topk"]) * (
        glm["kv_lora_rank"] + glm["qk_rope_head_dim"]
    )
    return float(2 * (other_weights(glm) + cached) + routed_weight_bytes * routed_weights(glm))


def prefill_flops(setup: Setup) -> int:
    """Two for each active weight, and absorbed attention. Index scores count for nothing."""
    glm = setup.glm
    keys = sum(min(row + 1, glm["index_topk"]) for row in range(setup.prefill))
    of_key = glm["num_attention_heads"] * (2 * glm["kv_lora_rank"] + glm["qk_rope_head_dim"])
    return int(2 * (setup.prefill * (other_weights(glm) + routed_weights(glm)) + keys * of_key))


def step_bench(
    setup: Setup, config: Config, cases: list[str], *flags: str
) -> tuple[list[float], str]:
    """Each case's milliseconds, and all that was printed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        command = [program("step_bench"), f"--model={folder}", f"--cases={','.join(cases)}", *flags]
        command.append(f"--cpu={str(setup.device == 'cpu').lower()}")
        output = subprocess.check_output(command, text=True)
    return [float(ms) for ms in re.findall(r"([\d.]+) ms \(least", output)], output


def time_reprise(setup: Setup, changes: Config) -> Times:
    cases = [f"1x1@{setup.context - 1}", f"1x{setup.prefill}@0"]
    flags = [f"--step-tokens={setup.prefill}", "--expert-load"]
    (two, _), (three, output) = (
        step_bench(setup, setup.glm | changes | {"num_hidden_layers": layers}, cases, *flags)
        for layers in (2, 3)
    )
    return Times(three[0] - two[0], three[1] - two[1], output.splitlines()[-1].strip())


def median_ms(setup: Setup, work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.get_device_module(setup.device).synchronize()
        times.append((time.perf_counter() - start) / repeats * 1e3)
    return statistics.median(times[1:])


def measure_limits(setup: Setup) -> tuple[float, float]:
    """Bytes a second of a copy, and FLOPs a second of the library's large product."""
    source = torch.randn(setup.copy_elements, device=setup.device, dtype=torch.bfloat16)
    target = torch.empty_like(source)
    copy_ms = median_ms(setup, lambda: torch.add(source, 1, out=target), 10)
    size = setup.product_size
    x, weight = torch.randn(2, size, size, device=setup.device, dtype=torch.bfloat16)
    product_ms = median_ms(setup, lambda: x @ weight.T, 20)
    return 2e3 * source.nbytes / copy_ms, 2e3 * size**3 / product_ms


def time_transformers(setup: Setup) -> Times:
    """A model of that one layer with no head, with the quickest of its ways to run experts."""
    fields = setup.glm | {"num_hidden_layers": 1}
    fields["num_key_value_heads"] = fields["num_attention_heads"]
    with torch.device(setup.device):
        config = transformers.AutoConfig.for_model(**fields)
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval()
        tokens = torch.randint(config.vocab_size, (1, setup.context))

    def quickest(work: Callable[[], object], *ways: str) -> float:
        times = []
        for way in ways:
            model.set_experts_implementation(way)
            times.append(median_ms(setup, work))
        return min(times)

    with torch.no_grad():
        prefill_ms = quickest(lambda: model(tokens[:, : setup.prefill]), "eager", "grouped_mm")
        cache = None
        for piece in tokens.chunk(32, dim=1):  # The indexer holds every score of a piece at once.
            cache = model(piece, past_key_values=cache).past_key_values
        decode_ms = quickest(
            lambda: model(tokens[:, :1], past_key_values=cache), "eager", "grouped_mm", "batched_mm"
        )
    return Times(decode_ms, prefill_ms)


def print_dense(setup: Setup) -> None:
    cases = ["1x1@1023", f"1x{1 + DRAFTS}@1023"]
    (plain, drafted), _ = step_bench(setup, setup.dense, cases)
    fp8_config = json.loads((SHAPES / "llama-3.1-8b-fp8/config.json").read_bytes())
    quantised = setup.dense | {"quantization_config": fp8_config["quantization_config"]}
    (fp8,), _ = step_bench(setup, quantised, cases[:1])
    print("\n| Dense decode step at 1k | ms | Against bf16 |\n|---|--:|---|")
    print(f"| bf16 | {plain:.3f} | |")
    print(f"| FP8 | {fp8:.3f} | {plain / fp8:.2f}x the speed |")
    print(f"| bf16 with {DRAFTS} drafts | {drafted:.3f} | {drafted / plain:.2f}x the time |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="try the command out on the CPU")
    setup = Setup.tiny() if parser.parse_args().tiny else Setup.real()

    # These come first, since PyTorch keeps the memory that it has once taken.
    print_dense(setup)
    bf16 = time_reprise(setup, {})
    nvfp4 = time_reprise(setup, {"quantization_config": {"quant_algo": "NVFP4"}})
    bandwidth, rate = measure_limits(setup)

    name = torch.cuda.get_device_name() if setup.device == "cuda" else "CPU"
    print(f"\n{name}: copies {bandwidth / 1e12:.2f} TB/s, multiplies {rate / 1e12:.0f} TFLOP/s")
    print(f"In the prefill, {bf16.expert_load}.\n")
    print(f"| Expert layer | Decode at {setup.context:,}, ms | Of copy bandwidth ", end="")
    print(f"| Prefill of {setup.prefill:,}, ms | Of the product rate |\n|---|--:|--:|--:|--:|")

    def print_row(label: str, times: Times, routed_weight_bytes: float) -> None:
        reading = decode_bytes(setup, routed_weight_bytes) / times.decode_ms * 1e3 / bandwidth
        multiplying = prefill_flops(setup) / times.prefill_ms * 1e3 / rate
        print(f"| {label} | {times.decode_ms:.3f} | {reading:.0%} ", end="")
        print(f"| {times.prefill_ms:.1f} | {multiplying:.0%} |", flush=True)

    print_row("Reprise, bf16", bf16, 2)
    print_row("Reprise, NVFP4 experts", nvfp4, NVFP4_BYTES)
    print_row(f"transformers {transformers.__version__}, bf16", time_transformers(setup), 2)


if __name__ == "__main__":
    main()
