"""Times one stream of the real model with and without n-gram drafts.

Run it from the repository's root, after `./run build`. Other arguments go to the workers:

    PYTHONPATH=tests python3 tests/bench/drafts_bench.py --threads=1

A round runs both, one straight after the other and in turns first, so that both meet the same load.
It starts its own workers, since one process can be a few percent quicker than another for life.
The speed-up is given between each side's best time, and as the median of the rounds' ratios.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support import checkpoints
from support.protos import worker as pb
from support.servers import Launcher
from support.worker_peer import Peer, read
from tokenizers import Tokenizer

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


@dataclass
class Run:
    seconds: float  # After the first token.
    steps: int
    drafted: int
    kept: int
    hashes: list[int]  # Of the reply's logits.


def decode(
    peer: Peer, prompt: list[int], temperature: float, cpu_time: bool, stops: Sequence[int] = ()
) -> Run:
    clock = peer.server.cpu_seconds if cpu_time else time.perf_counter
    sampling = pb.ResolvedSampling(temperature=temperature, top_p=1, repetition_penalty=1)
    before = peer.metrics()
    call = peer.start(
        pb.WorkerGenerateRequest(
            prompt=prompt, sampling=sampling, max_tokens=REPLY_TOKENS, stop_token_ids=stops
        )
    )
    first = next(message for message in call if message.HasField("picked"))
    start = clock()
    hashes = [token.logits_hash for token in [*first.picked.tokens, *read(call).tokens]]
    seconds = clock() - start
    after = peer.metrics()
    names = ("steps_total", "drafted_tokens_total", "accepted_tokens_total")
    steps, drafted, kept = (int(after[name] - before[name]) for name in names)
    return Run(seconds, steps, drafted, kept, hashes)


def print_row(task: str, rounds: list[tuple[Run, Run]]) -> None:
    assert all(plain.hashes == drafted.hashes for plain, drafted in rounds), "drafts changed logits"
    ratios = [plain.seconds / drafted.seconds for plain, drafted in rounds]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    best = min(plain.seconds for plain, _ in rounds) / min(run.seconds for _, run in rounds)
    _, last = rounds[-1]
    print(f"| {task} | {last.steps} | {last.kept} of {last.drafted} ", end="")
    print(f"| {best:.2f}x | {median:.2f}x | {low:.2f} to {high:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=10, help="at least 2")
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count the workers' CPU time, for a busy machine; use it with --threads=1",
    )
    arguments, flags = parser.parse_known_args()
    model = checkpoints.real_model()
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    flags = ["--metrics-port=0", "--log-level=warning", *flags]
    rounds: dict[str, list[tuple[Run, Run]]] = {task: [] for task in TASKS}
    with tempfile.TemporaryDirectory() as logs, contextlib.closing(Launcher(Path(logs))) as launch:
        for turn in range(arguments.rounds):
            order = ("ngram", "off") if turn % 2 else ("off", "ngram")
            peers = {how: Peer(launch.worker(model, f"--draft={how}", *flags)) for how in order}
            for task, (text, temperature) in TASKS.items():
                prompt = tokenizer.encode(text).ids
                runs = {
                    how: decode(peers[how], prompt, temperature, arguments.cpu_time)
                    for how in order
                }
                rounds[task].append((runs["off"], runs["ngram"]))
            for peer in peers.values():
                peer.channel.close()
                peer.server.kill()
    print("| Task | Steps | Drafts kept | Best against best | Median round | Quartiles |")
    print("|---|--:|--:|--:|--:|--:|")
    for task, of_task in rounds.items():
        print_row(task, of_task)


if __name__ == "__main__":
    main()
