"""Times one stream of held-out chats with a trained drafter, with n-gram drafts and with none.

Run it from the repository's root, after `./run build`. Other arguments go to the workers:

    PYTHONPATH=tests python3 tests/bench/drafter_bench.py FOLDER --threads=1

The workers answer each chat one after the other, and in turns first, so that all meet the same
load. Times start at a reply's first token. Steps include those of the prompt.
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

import drafter_prompts
import transformers
from drafts_bench import Run, decode
from support import checkpoints
from support.servers import Launcher
from support.worker_peer import Peer


def print_row(name: str, runs: list[Run], plain: list[Run]) -> None:
    pairs = list(zip(plain, runs, strict=True))
    assert all(base.hashes == run.hashes for base, run in pairs), "drafts changed logits"
    kept, drafted = sum(run.kept for run in runs), sum(run.drafted for run in runs)
    tokens, steps = sum(len(run.hashes) for run in runs), sum(run.steps for run in runs)
    overall = sum(run.seconds for run in plain) / sum(run.seconds for run in runs)
    ratios = [base.seconds / run.seconds for base, run in pairs]
    low, _, high = statistics.quantiles(ratios, method="inclusive")
    print(f"| {name} | {kept} of {drafted} | {tokens / steps:.2f} ", end="")
    print(f"| {overall:.2f}x | {low:.2f} to {high:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="the drafter, as from train_drafter.py")
    parser.add_argument("--model", type=Path, help=f"a folder, if not {checkpoints.REAL_MODEL}")
    parser.add_argument("--chats", type=int, default=80, help="at least 2")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count the workers' CPU time, for a busy machine; use it with --threads=1",
    )
    options, flags = parser.parse_known_args()
    model = options.model or checkpoints.real_model()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    stops = [tokenizer.eos_token_id]
    ways = {
        "None": "--draft=off",
        "N-grams": "--draft=ngram",
        "The drafter": f"--draft-model={options.folder}",
    }
    flags = ["--metrics-port=0", "--log-level=warning", *flags]
    runs: dict[str, list[Run]] = {name: [] for name in ways}
    with tempfile.TemporaryDirectory() as logs, contextlib.closing(Launcher(Path(logs))) as launch:
        peers = [(name, Peer(launch.worker(model, way, *flags))) for name, way in ways.items()]
        for question in drafter_prompts.held_out(options.chats):
            turns = [{"role": "user", "content": question}]
            prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
            for name, peer in peers:
                runs[name].append(
                    decode(peer, prompt, options.temperature, options.cpu_time, stops)
                )
            peers.append(peers.pop(0))
    plain = runs["None"]
    print(f"{len(plain)} chats, with {sum(len(run.hashes) for run in plain)} tokens of replies\n")
    print("| Drafts | Kept | Tokens a step | Speed-up | Quartiles of the chats |")
    print("|---|--:|--:|--:|--:|")
    for name, of_way in runs.items():
        print_row(name, of_way, plain)


if __name__ == "__main__":
    main()
