"""What must hold through every way of asking: gRPC, and HTTP with and without a stream."""

import collections
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from support.checkpoints import CHAT_TEMPLATE, PAD, write_text_files
from support.client import chat
from support.http_client import CHAT, fetch
from tokenizers import Tokenizer, processors


@dataclass
class Said:
    text: str
    worker: str


def over_grpc(server, messages, **fields):
    reply = server.client().generate(chat={"messages": messages}, **fields)
    return Said(reply.text, reply.finish.worker)


def over_http(server, messages, **fields):
    reply = fetch(server, CHAT, {"messages": messages} | fields).json
    return Said(reply["choices"][0]["message"]["content"], reply["reprise"]["worker"])


def over_sse(server, messages, **fields):
    *chunks, _ = fetch(server, CHAT, {"messages": messages, "stream": True} | fields).events
    pieces = [chunk["choices"][0]["delta"].get("content", "") for chunk in chunks]
    return Said("".join(pieces), chunks[-1]["reprise"]["worker"])


WAYS = [over_grpc, over_http, over_sse]


def test_bos_comes_once_and_the_router_sees_the_ids_that_the_worker_gets(
    launch, stand_in, tmp_path
):
    write_text_files(tmp_path, PAD + CHAT_TEMPLATE)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(f"{PAD} $A", None, [(PAD, 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    workers = [stand_in(tmp_path), stand_in(tmp_path)]
    server = launch.scheduler(workers, "--routing=longest-prefix", "--warm-ahead=false")
    question = chat("Hi! " * 20)
    for ask in WAYS:
        ask(server, question["messages"], max_tokens=1)

    # Without a match, the router would take the worker that has done less.
    (home,) = (worker for worker in workers if worker.requests)
    ids = server.client().tokenize(chat=question).tokens
    assert [request.prompt for request in home.requests] == [ids] * 3
    assert ids[:2] == [0, 1]


def test_bytes_that_are_not_whole_characters_give_one_valid_text(launch, stand_in, tiny_model):
    emoji = Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode("😀").ids
    assert len(emoji) == 4
    worker = stand_in()
    worker.script = [*emoji, emoji[-1], *emoji]  # Its last byte is 0x80.
    server = launch.scheduler([worker], "--warm-ahead=false")
    for tokens, text in [(4, "😀"), (5, "😀\ufffd"), (8, "😀\ufffd\ufffd"), (9, "😀\ufffd😀")]:
        for ask in WAYS:  # Each decodes strictly, and so fails on a string that is not UTF-8.
            assert (
                ask(server, chat("Hi")["messages"], max_tokens=tokens, logprobs=True).text == text
            )


@pytest.mark.parametrize("ask", WAYS)
def test_chats_that_share_a_system_prompt_spread_and_their_follow_ups_stay(launch, stand_in, ask):
    workers = [stand_in() for _ in range(4)]
    server = launch.scheduler(workers, "--warm-ahead=false", "--log-level=warning")
    system = {"role": "system", "content": "z" * 2000}  # A token for each.

    def converse(number):
        question = f"{number} is my number, and this is my question. " * 2
        first = ask(server, [system, *chat(question)["messages"]], max_tokens=1)
        second = ask(server, [system, *chat(question, "a", "b")["messages"]], max_tokens=1)
        assert second.worker == first.worker
        return first.worker

    with ThreadPoolExecutor(4) as pool:
        chats = collections.Counter(pool.map(converse, range(200)))
    assert max(chats.values()) <= 1.5 * 200 / len(workers)
