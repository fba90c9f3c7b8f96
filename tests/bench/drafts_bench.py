"""Times one stream of the real model with and without n-gram drafts.

Run it from the repository's root, after `./run build`. Arguments go to the workers:

    PYTHONPATH=tests python3 tests/bench/drafts_bench.py --threads=1
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from support import checkpoints
from support.protos import worker as pb
from support.servers import Launcher
from support.worker_peer import Peer, read
from tokenizers import Tokenizer

ROUNDS = 3
REPLY_TOKENS = 100
CODE = """def merge(left, right):
    result = []
    while left and right:
        if left[0] <= right[0]:
            result.append(left.pop(0))
        else:
            result.append(right.pop(0))
    return result + left + right


def merge_sort(items):
    if len(items) < 2:
        return items
    middle = len(items) // 2
    return merge(merge_sort(items[:middle]), merge_sort(items[middle:]))
"""
NOTICE = """The ferry to Holm Island leaves from the north pier at a quarter past seven on weekdays
and at nine on Sundays. Passengers with bicycles should board first and use the racks behind the
wheelhouse. Tickets bought on board cost two pounds more than those from the kiosk, which opens half
an hour before each sailing. In strong westerly winds the crossing may be cancelled at short notice,
and a red flag is then flown from the harbour office. Dogs travel free if they are kept on a lead,
and hot drinks are sold in the forward cabin from October until the end of March."""
# A prompt and a temperature. At a high one the reply is noise, which no draft can hit.
TASKS = {
    "Repeating its input": (f"Notice:\n{NOTICE}\n\nCopy of the notice:\nThe ferry to Holm", 0),
    "Code that resembles its input": (f"{CODE}\n# The same again:\n\ndef merge(", 0),
    "Prose": ("The history of the lighthouse begins", 0.7),
    "Noise": ("Anything", 100),
}


def decode(peer: Peer, prompt: list[int], temperature: float) -> tuple[float, float, list[int]]:
    """The seconds after the first token, the steps, and the reply's logits hashes."""
    sampling = pb.ResolvedSampling(temperature=temperature, top_p=1, repetition_penalty=1)
    steps = peer.metrics()["steps_total"]
    call = peer.start(
        pb.WorkerGenerateRequest(prompt=prompt, sampling=sampling, max_tokens=REPLY_TOKENS)
    )
    next(message for message in call if message.HasField("picked"))
    start = time.perf_counter()
    hashes = [token.logits_hash for token in read(call).tokens]
    return time.perf_counter() - start, peer.metrics()["steps_total"] - steps, hashes


def main() -> None:
    model = checkpoints.real_model()
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    with tempfile.TemporaryDirectory() as logs, contextlib.closing(Launcher(Path(logs))) as launch:
        flags = ["--metrics-port=0", "--log-level=warning", *sys.argv[1:]]
        peers = [Peer(launch.worker(model, f"--draft={how}", *flags)) for how in ("off", "ngram")]
        print("| Task | Steps, off | Steps, ngram | Speed-up |\n|---|---|---|---|")
        for task, (text, temperature) in TASKS.items():
            prompt = tokenizer.encode(text).ids
            rounds = [[decode(peer, prompt, temperature) for peer in peers] for _ in range(ROUNDS)]
            plain, drafted = (min(runs) for runs in zip(*rounds, strict=True))
            assert plain[2] == drafted[2], "drafts changed the logits"
            print(f"| {task} | {plain[1]:.0f} | {drafted[1]:.0f} | {plain[0] / drafted[0]:.2f}x |")


if __name__ == "__main__":
    main()
