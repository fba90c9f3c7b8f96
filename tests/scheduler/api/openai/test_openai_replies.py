"""The order and the extras of a stream's chunks, and the log-probabilities of both endpoints."""

import json
import math
import threading

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support.checkpoints import TURN_END, TURN_START
from support.http_client import CHAT, COMPLETIONS, fetch, openai_client
from support.programs import DEADLINE
from support.scripted_service import HI, ScriptedService

BOTH = pytest.mark.parametrize(
    ("path", "body"),
    [(CHAT, {"messages": HI}), (COMPLETIONS, {"prompt": "a"})],
    ids=["chat", "completions"],
)


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module, tmp_path_factory):
    return ScriptedService(launch_for_module, stand_in_for_module, tmp_path_factory.mktemp("model"))


@BOTH
def test_the_first_chunk_has_the_seed_that_was_drawn(service, monkeypatch, path, body):
    monkeypatch.setattr(service.worker, "script", None)  # Its ids then follow from the seed.
    body = body | {"max_tokens": 12}
    first, *_, last, _ = fetch(service.server, path, body | {"stream": True}).events
    again = fetch(service.server, path, body | first["reprise"]).json
    assert again["reprise"] == last["reprise"]


@BOTH
def test_usage_comes_with_every_chunk_if_asked(service, path, body):
    service.say("The keeper lit the lamp")
    options = {"include_usage": True, "continuous_usage_stats": True, "include_obfuscation": False}
    body = body | {"stream": True, "stream_options": options, "n": 2}
    *chunks, total, _ = fetch(service.server, path, body).events
    tokens = len(service.worker.script)
    for index in range(2):
        usages = [chunk["usage"] for chunk in chunks if chunk["choices"][0]["index"] == index]
        counts = [usage["completion_tokens"] for usage in usages]
        assert (counts, counts[-1]) == (sorted(counts), tokens)
        assert {usage["prompt_tokens"] for usage in usages} == {total["usage"]["prompt_tokens"]}
    assert total["usage"]["completion_tokens"] == 2 * tokens


@pytest.fixture
def backwards(service, monkeypatch):
    """Of 8 choices, each after the first starts only when the next has ended."""
    service.say("The keeper")
    generate = service.worker._generate
    ended = [threading.Event() for _ in range(8)]

    def in_turn(request, context):
        index = request.sampling.choice_index
        if 0 < index < 7:
            assert ended[index + 1].wait(DEADLINE)
        yield from generate(request, context)
        ended[index].set()

    monkeypatch.setattr(service.worker, "_generate", in_turn)
    return service


@BOTH
def test_choices_open_in_order_on_the_wire(backwards, path, body):
    *chunks, _ = fetch(backwards.server, path, body | {"n": 8, "stream": True}).events
    choices = [chunk["choices"][0] for chunk in chunks]
    assert list(dict.fromkeys(choice["index"] for choice in choices)) == list(range(8))
    assert sum("role" in choice.get("delta", {}) for choice in choices) == 8 * (path == CHAT)


def test_the_openai_packages_stream_helper_gathers_every_choice(backwards):
    with (
        openai_client(backwards.server) as client,
        client.chat.completions.stream(model="tiny", messages=HI, n=8) as stream,
    ):
        choices = stream.get_final_completion().choices
    assert [(choice.index, choice.message.role, choice.message.content) for choice in choices] == [
        (index, "assistant", "The keeper") for index in range(8)
    ]


def complete(service, **body):
    """A completion's text and log-probabilities, which must be the same whole and streamed."""
    body = {"prompt": "a", "logprobs": 2, "max_tokens": 99} | body
    whole = fetch(service.server, COMPLETIONS, body).json
    Completion.model_validate(whole)
    (choice,) = whole["choices"]
    *chunks, _ = fetch(service.server, COMPLETIONS, body | {"stream": True}).events
    pieces = [chunk["choices"][0]["logprobs"] for chunk in chunks]
    for name, values in choice["logprobs"].items():
        assert [value for piece in pieces if piece for value in piece[name]] == values
    return choice["text"], choice["logprobs"]


@pytest.mark.parametrize("count", [0, 2])
def test_a_completions_alternatives_include_the_picked_token(service, count):
    service.say("The keeper")
    _, logprobs = complete(service, logprobs=count)
    assert len(logprobs["tokens"]) == len(service.worker.script)
    names = ("tokens", "token_logprobs", "top_logprobs")
    for token, logprob, top in zip(*map(logprobs.get, names), strict=True):
        assert (top[token], len(top)) == (logprob, count + 1)


def test_a_picked_token_that_is_among_the_likeliest_is_listed_once(service):
    service.say()
    answer = fetch(service.server, COMPLETIONS, {"prompt": "a", "logprobs": 3})
    assert answer.text.count(json.dumps(TURN_END) + ":") == 1


def test_offsets_point_into_the_text(service):
    lone_byte = service.encode("é")[1]
    service.say("a", TURN_START, "é", "b", "c")
    service.worker.script.insert(-2, lone_byte)
    text, logprobs = complete(service)
    assert (text, logprobs["text_offset"]) == ("aéb\ufffdc", [0, 1, 1, 2, 2, 3, 4, 5])


def test_tokens_that_a_stop_string_cuts_lie_at_the_end_of_the_text(service):
    service.say(*"a#$b#$%c")
    text, logprobs = complete(service, stop="#$%")
    assert (text, logprobs["tokens"]) == ("a#$b", list("a#$b#$%"))
    assert logprobs["text_offset"] == [0, 1, 2, 3, 4, 4, 4]


def test_two_ids_with_one_text_keep_an_entry_each(launch, stand_in, tmp_path, monkeypatch):
    service = ScriptedService(launch, stand_in, tmp_path)
    file = json.loads((tmp_path / "tokenizer.json").read_text())
    twin = service.tokenizer.get_vocab_size()
    file["added_tokens"].append(file["added_tokens"][0] | {"id": twin, "content": " "})
    file["added_tokens"][-1]["special"] = False
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    worker = stand_in(tmp_path, vocabulary=twin + 1)
    worker.script = [twin]
    (space,) = service.encode(" ")
    pick = worker._pick

    def with_the_twin_first(request, index):
        token = pick(request, index)
        token.top_ids[0] = space
        return token

    monkeypatch.setattr(worker, "_pick", with_the_twin_first)
    service.server = launch.scheduler([worker])
    _, logprobs = complete(service, logprobs=1, max_tokens=1)
    assert logprobs["top_logprobs"] == [{f"token_id:{space}": -1.0, " ": -0.5}]


def test_a_chats_log_probabilities_have_openais_types_and_spell_its_text(service, monkeypatch):
    service.say("é keeper")
    pick = service.worker._pick

    def impossible(request, index):
        token = pick(request, index)
        token.logprob = token.top_logprobs[1] = -math.inf
        return token

    monkeypatch.setattr(service.worker, "_pick", impossible)
    (choice,) = ChatCompletion.model_validate(service.chat(top_logprobs=2).json).choices
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "é keeper" + TURN_END
    for entry in entries:
        assert [each.logprob for each in (entry, *entry.top_logprobs)] == [-9999, -1, -9999]
    *chunks, _ = service.chat(top_logprobs=2, stream=True).events
    pieces = [ChatCompletionChunk.model_validate(chunk).choices[0].logprobs for chunk in chunks]
    assert [entry for piece in pieces if piece for entry in piece.content] == entries
