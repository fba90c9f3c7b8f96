"""What stop strings see of a reply: its answer, with special tokens, and not its reasoning."""

import json

import grpc
import pytest
from support.checkpoints import CHAT_TEMPLATE, TURN_END, TURN_START
from support.scripted_service import HI, ScriptedService

TEMPLATE = "{{ tools }}<tool_call>{...}" + CHAT_TEMPLATE + "{{ '<think>' if opened }}"
OPENED = {"opened": True}
TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return ScriptedService(launch_for_module, stand_in_for_module, folder, TEMPLATE)


def stopped(service, kept, rest, stop, arguments=None, tools=()):
    """Reasoning and text of a reply that must end after `kept`, the same in every way of asking."""
    service.say(kept, rest)
    ids = service.encode(kept)
    chat = {"messages": HI, "template_arguments": json.dumps(arguments or {})}
    chat["tools"] = list(map(json.dumps, tools))
    reply = service.grpc.generate(chat=chat, stop=[stop], logprobs=True)
    assert (reply.token_ids, reply.finish.completion_tokens) == (ids, len(ids))
    assert [token.token_id for delta in reply.deltas for token in delta.logprobs] == ids
    assert reply.finish.reason == "stop"
    assert reply.digest == service.grpc.generate(chat=chat, max_tokens=len(ids)).digest
    parts = ("".join(delta.reasoning for delta in reply.deltas), reply.text)

    body = {"stop": stop, "chat_template_kwargs": arguments, "tools": tools}
    whole = service.chat(**body).json
    *chunks, _ = service.chat(**body, stream=True).events
    assert whole["reprise"]["digest"] == chunks[-1]["reprise"]["digest"] == reply.digest
    for pieces in ([whole["choices"][0]["message"]], [c["choices"][0]["delta"] for c in chunks]):
        names = ("reasoning_content", "content")
        assert tuple("".join(piece.get(name, "") for piece in pieces) for name in names) == parts
    return parts


@pytest.mark.parametrize(
    ("kept", "stop", "text"),
    [
        ("Low" + TURN_START, TURN_START, "Low"),
        ("Low" + TURN_START, "<|", "Low"),
        ("Low" + TURN_START + "user", TURN_START + "user", "Low"),
        (TURN_START, TURN_START, ""),
        ("<think></think>\n" + TURN_START, TURN_START, ""),
    ],
)
def test_a_stop_string_may_name_a_special_token(service, kept, stop, text):
    assert stopped(service, kept, " tide", stop) == ("", text)


def test_a_special_token_neither_hides_a_stop_string_nor_holds_one(service):
    assert stopped(service, f"Low{TURN_START}!", " tide", "w!") == ("", "Lo")
    assert stopped(service, f"Low{TURN_START} tide{TURN_END}", "", "start") == ("", "Low tide")


@pytest.mark.parametrize(("opening", "arguments"), [("<think>", None), ("", OPENED)])
def test_stop_strings_bind_the_answer_and_not_the_thinking(service, opening, arguments):
    kept = opening + "The Question: is easy.</think>Four boats. Question:"
    parts = stopped(service, kept, " more?", " Question:", arguments)
    assert parts == ("The Question: is easy.", "Four boats.")


@pytest.mark.parametrize("stop", ["\n", "think", "<", ".\n</think>\n\nF", ".F", TURN_START])
def test_no_stop_string_is_found_in_the_marks_or_across_them(service, stop):
    kept = f"\n<think>\nEa{TURN_START}sy.\n</think>\n\nFour{TURN_END}"
    assert stopped(service, kept, "", stop) == ("Easy.", "Four")


def test_the_closing_mark_alone_ends_a_reply_with_its_thinking(service):
    assert stopped(service, "Easy.</think>", "Four", "</think>", OPENED) == ("Easy.", "")


@pytest.mark.parametrize(("kept", "rest"), [("\n", "\n<thin air"), ("\n", ""), ("\n", "\n" * 5000)])
def test_a_stop_in_what_might_have_opened_thinking_ends_at_its_own_token(service, kept, rest):
    assert stopped(service, kept, rest, "\n") == ("", "")


def test_a_call_is_part_of_the_answer(service):
    cut = '<tool_call>{"name": "f", "arguments": {"a": "'
    assert stopped(service, cut + "#", '"}}</tool_call>', "#", tools=[TOOL]) == ("", cut)


def test_tokens_that_wait_for_the_opening_survive_a_lost_worker(launch, stand_in, tmp_path):
    service = ScriptedService(launch, stand_in, tmp_path, TEMPLATE)
    service.say("<think>a#</think>b#", "c")
    workers = [service.worker, stand_in(tmp_path)]

    def fail_within_the_mark(request, index, context):
        if index == 3 and not request.generated:
            context.abort(grpc.StatusCode.UNAVAILABLE, "gone")

    whole = service.grpc.generate(chat={"messages": HI}, stop=["#"])
    for worker in workers:
        worker.script, worker.before_token = service.worker.script, fail_within_the_mark
    client = launch.scheduler(workers, "--warm-ahead=false").client()
    moved = client.generate(chat={"messages": HI}, stop=["#"])
    assert (moved.text, moved.digest, moved.finish.failovers) == ("b", whole.digest, 1)
