"""Trains a drafter for a small chat model, and writes a folder for --draft-model.

Run it from the repository's root, after `./run build`:

    PYTHONPATH=tests python3 tests/bench/train_drafter.py FOLDER --device cuda

Reprise has the model answer the prompts of drafter_prompts.py. The drafter then learns the model's
distribution at each token of the replies, several drafts deep. The model's states for all the
chats are held in memory, at 8 bytes a token for each unit of its hidden size.
"""

import argparse
import contextlib
import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import drafter_prompts
import torch
import transformers
from support import checkpoints
from support.drafter_reference import DFlash, Eagle3, run_model
from support.http_client import COMPLETIONS, fetch
from support.servers import Launcher

STREAMS = {"cpu": 48, "cuda": 256}
Chat = tuple[list[int], list[int]]  # A prompt and its reply.


def write_chats(folder: Path, options: argparse.Namespace) -> list[Chat]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True
        )["input_ids"]
        for text in drafter_prompts.for_training(options.chats)
    ]
    streams = STREAMS[options.device]
    room = streams * (max(map(len, prompts)) + options.reply_tokens + 64)
    flags = [f"--device={options.device}", f"--threads={options.threads}", "--draft=off"]
    flags += [f"--slots={streams}", f"--kv-cache-tokens={room}", "--chunk-tokens=16"]
    with tempfile.TemporaryDirectory() as logs, contextlib.closing(Launcher(Path(logs))) as launch:
        service = launch.serve(folder, *flags, "--log-level=warning")

        # Whole replies, since Python could not read a GPU's streams as fast as they come.
        def answer(index: int) -> Chat:
            body = {"prompt": prompts[index], "max_tokens": options.reply_tokens}
            reply = fetch(service, COMPLETIONS, body | {"temperature": 0.7, "seed": index})
            if reply.status != 200:
                raise RuntimeError(reply.text)
            return prompts[index], reply.json["reprise"]["token_ids"]

        with ThreadPoolExecutor(streams) as pool:
            chats = list(pool.map(answer, range(len(prompts))))
    print(f"{sum(len(reply) for _, reply in chats)} tokens of replies", flush=True)
    return chats


def make_drafter(model: Any, chats: list[Chat], options: argparse.Namespace) -> Any:
    """It can guess the replies' commonest ids, through the model's own head, which stays fixed."""
    said = torch.tensor([token for _, reply in chats for token in reply])
    counts = said.bincount(minlength=model.config.vocab_size)
    vocabulary = counts.argsort(descending=True, stable=True)[: options.vocabulary].sort().values
    layers = model.config.num_hidden_layers
    taps = (2, layers // 2, layers - 1)
    if options.kind == "eagle3":
        norms = {"fc_norm": True, "norm_output": True}
        drafter = Eagle3(model, taps, vocabulary=vocabulary, drafts=options.drafts, **norms)
    else:
        # Any id that the replies never hold can be the mask.
        mask, block = int(counts.argmin()), options.drafts + 1
        drafter = DFlash(model, taps, vocabulary=vocabulary, block_size=block, mask_token_id=mask)
    drafter.lm_head.weight.data.copy_(model.lm_head.weight[vocabulary])
    drafter.lm_head.requires_grad_(False)
    return drafter.to(options.device)


@dataclass
class Batch:
    """Chats of about one length, padded. Each tensor is [chat, position, ...]."""

    tokens: Any
    taps: Any
    states: Any
    in_reply: Any  # Whether the model picked both this token and the next.


def make_batch(drafter: Any, chats: list[Chat], device: str) -> Batch:
    def padded(rows: list[list[Any]]) -> Any:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows], batch_first=True)

    tokens = padded([prompt + reply for prompt, reply in chats])
    in_reply = padded([[False] * len(p) + [True] * (len(r) - 1) + [False] for p, r in chats])
    taps, states = run_model(drafter.model, tokens.to(device), drafter.taps)
    return Batch(tokens, taps.cpu(), states.cpu(), in_reply)


def distil(drafter: Any, batch: Batch, options: argparse.Namespace) -> tuple[Any, Any]:
    """The loss, and for each draft how often its likeliest id is the model's likeliest."""
    tokens, taps, states, in_reply = (part.to(options.device) for part in vars(batch).values())
    anchors = in_reply.any(0).nonzero()[:, 0]
    guesses = drafter(taps, tokens, anchors)
    wanted = drafter.logits(states[:, anchors[0] :]).float().softmax(-1)
    losses, hits = [], []
    for draft in range(options.drafts):
        positions = (anchors + draft).clamp(max=tokens.shape[1] - 1)
        chat, row = (in_reply[:, anchors] & in_reply[:, positions]).nonzero(as_tuple=True)
        logits = drafter.logits(guesses[chat, row, draft]).float()
        target = wanted[chat, positions[row] - anchors[0]]
        # A draft counts only if those before it were kept.
        losses.append(0.8**draft * torch.nn.functional.cross_entropy(logits, target))
        hits.append((logits.max(-1).indices == target.max(-1).indices).float().mean())
    return sum(losses), torch.stack(hits)


def train(drafter: Any, batches: list[Batch], options: argparse.Namespace) -> None:
    learned = [p for p in drafter.own_parameters().values() if p.requires_grad]
    matrices, gains = ([p for p in learned if p.ndim == ndim] for ndim in (2, 1))
    rate = options.learning_rate
    optimizers = [
        torch.optim.Muon(matrices, rate, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(gains, rate, weight_decay=0),
    ]
    step, steps = 0, options.epochs * len(batches)
    for epoch in range(options.epochs):
        hits = []
        for batch in random.sample(batches, len(batches)):
            with torch.autocast(options.device, torch.bfloat16):
                loss, batch_hits = distil(drafter, batch, options)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(learned, 1)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 10, 1 - step / steps)
                optimizer.step()
                optimizer.zero_grad()
            hits.append(batch_hits)
            step += 1
        shares = " ".join(f"{share:.0%}" for share in torch.stack(hits).mean(0))
        print(
            f"epoch {epoch + 1}: hits {shares}, {time.process_time():.0f} s of CPU time", flush=True
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the drafter is written")
    parser.add_argument("--model", type=Path, help=f"a folder, if not {checkpoints.REAL_MODEL}")
    parser.add_argument("--kind", choices=["eagle3", "dflash"], default="eagle3", help="of drafter")
    parser.add_argument("--device", choices=list(STREAMS), default="cpu", help="for all the work")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="on the CPU")
    parser.add_argument("--chats", type=int, default=4000, help="to train on")
    parser.add_argument("--reply-tokens", type=int, default=192, help="the most in a reply")
    parser.add_argument(
        "--chats-file", type=Path, help="the chats are read from it, or written if it is missing"
    )
    parser.add_argument("--vocabulary", type=int, default=8192, help="ids that it can guess")
    parser.add_argument("--drafts", type=int, default=3, help="how deep it is trained")
    parser.add_argument("--epochs", type=int, default=6, help="passes over the chats")
    parser.add_argument("--batch", type=int, default=12, help="chats in a step")
    parser.add_argument("--learning-rate", type=float, default=3e-3, help="at its peak")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would plan anew for each length of chat.
    torch.manual_seed(0)
    random.seed(0)
    folder = options.model or checkpoints.real_model()
    if options.chats_file and options.chats_file.exists():
        chats = json.loads(options.chats_file.read_bytes())
    else:
        chats = write_chats(folder, options)
        if options.chats_file:
            options.chats_file.write_text(json.dumps(chats))
    # A reply must be longer than a round of drafts to teach all of them.
    chats = [chat for chat in chats if len(chat[1]) > options.drafts + 1]
    chats.sort(key=lambda chat: len(chat[0]) + len(chat[1]))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    drafter = make_drafter(model.requires_grad_(False), chats, options)
    batches = [
        make_batch(drafter, chats[first : first + options.batch], options.device)
        for first in range(0, len(chats), options.batch)
    ]
    train(drafter, batches, options)
    print(f"Wrote {drafter.write_for_speculators(options.folder)}")


if __name__ == "__main__":
    main()
