"""Options that shape a prompt's end and a reply's length, and what Finish says of the reply."""

import json

import pytest
from support.checkpoints import TURN_END, TURN_START
from support.reply_formats import FORMATS, tool
from support.rpc_errors import fails_with
from support.scripted_models import reasoning_of
from support.scripted_service import HI, ScriptedService

TEMPLATE = FORMATS["hermes"].template.replace("turn.content }}", "turn.content | trim }}", 1)
TEMPLATE += "{{ '<think>' if opened }}"
CHAT = {"messages": HI}
TOOLS = [json.dumps(tool("f"))]


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return ScriptedService(launch_for_module, stand_in_for_module, folder, TEMPLATE)


def continued(role, content, **fields):
    messages = [*HI, {"role": role, "content": content}]
    return {"messages": messages, "continue_final_message": True} | fields


@pytest.mark.parametrize(
    ("role", "begun", "end", "reasoning", "text"),
    [
        ("assistant", "It is ", "assistant It is", "", " late</think>so"),
        ("assistant", "<think>It is", "assistant <think>It is", " late", "so"),
        ("assistant", "<think>a</think>b", "assistant <think>a</think>b", "", " late</think>so"),
        ("user", "It is ", "user It is ", "", " late</think>so"),
    ],
)
def test_a_reply_continues_the_final_message(service, role, begun, end, reasoning, text):
    service.say(" late</think>so")
    reply = service.grpc.generate(chat=continued(role, begun))
    assert service.last_prompt == f"{TURN_START}user Hi{TURN_END}{TURN_START}{end}"
    assert service.grpc.tokenize(chat=continued(role, begun)).prompt == service.last_prompt
    assert (reasoning_of(reply), reply.text) == (reasoning, text)


def test_a_continued_message_makes_no_special_token(service):
    tokens = service.grpc.tokenize(chat=continued("assistant", TURN_END)).tokens
    assert list(tokens).count(*service.encode(TURN_END)) == 1


def test_stop_strings_wait_for_min_tokens(service):
    service.say(*"a#$b#$c")
    for least, text in ((0, "a"), (2, "a"), (3, "a#$b"), (6, "a#$b#$c")):
        reply = service.grpc.generate(chat=CHAT, stop=["%", "#$"], min_tokens=least)
        assert (reply.text, service.worker.requests[-1].min_tokens) == (text, least)
        assert reply.finish.stop_string == ("#$" if least < 6 else "")


def test_special_tokens_can_be_kept(service):
    service.say(f"a{TURN_START}b")
    for skip, text in ((None, "ab"), (True, "ab"), (False, f"a{TURN_START}b")):
        assert service.grpc.generate(chat=CHAT, skip_special_tokens=skip).text == text


def test_a_truncated_prompt_keeps_its_end(service):
    service.say("a")
    ids = [3 + i % 300 for i in range(5000)]
    for fields, kept in (
        ({"truncate_prompt_tokens": 7}, 7),
        ({"truncate_prompt_tokens": -1}, 4095),
        ({"truncate_prompt_tokens": -1, "max_tokens": 96}, 4000),
    ):
        assert service.grpc.generate(tokens={"ids": ids}, **fields).start.prompt_tokens == kept
        assert list(service.worker.requests[-1].prompt) == ids[-kept:]
    service.grpc.generate(text="a b " * 70_000 + "end", truncate_prompt_tokens=20)
    assert service.last_prompt.endswith("a b end")
    assert service.grpc.generate(text="a", truncate_prompt_tokens=20).start.prompt_tokens == 1


def test_reasoning_tokens_are_those_after_the_opening_mark(service):
    thought = len(service.encode("It is late"))
    service.say("<think>", "It is late", "</think>", "Yes")
    reply = service.grpc.generate(chat=CHAT)
    # A mark that is several tokens counts as thinking until it is complete.
    assert reply.finish.reasoning_tokens == thought + len(service.encode("</think>")) - 1
    service.say("Yes")
    assert service.grpc.generate(chat=CHAT).finish.reasoning_tokens == 0


def test_a_thinking_budget_reaches_the_worker_with_the_models_marks(service):
    for opened, begin in ((False, "<think>"), (True, "")):
        chat = CHAT | {"template_arguments": json.dumps({"opened": opened})}
        service.grpc.generate(chat=chat, thinking_token_budget=5)
        budget = service.worker.requests[-1].thinking_budget
        assert (budget.begin, budget.ends, budget.tokens) == (begin, ["</think>"], 5)
        assert list(budget.closing) == service.encode("</think>")


def test_the_choice_none_hides_the_tools(service):
    service.say(FORMATS["hermes"].says(calls=[("f", {})]))
    hidden = service.grpc.generate(chat=CHAT | {"tools": TOOLS, "tool_choice": "none"})
    prompt = service.last_prompt
    assert (hidden.text, prompt) == (service.grpc.generate(chat=CHAT).text, service.last_prompt)


@pytest.mark.parametrize(
    "chat",
    [
        {"tools": TOOLS, "tool_choice": "auto", "parallel_tool_calls": True},
        {"tools": TOOLS, "allowed_tools": ["f"]},
        {"tools": TOOLS, "tool_choice": "none", "parallel_tool_calls": False},
        {"parallel_tool_calls": False},
    ],
)
def test_a_request_that_binds_nothing_has_no_grammar(service, chat):
    service.grpc.generate(chat=CHAT | chat)
    assert not service.worker.requests[-1].grammar


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"min_tokens": -1}, "min_tokens"),
        ({"min_tokens": 5, "max_tokens": 4}, "min_tokens"),
        ({"truncate_prompt_tokens": -2}, "truncate_prompt_tokens"),
        ({"thinking_token_budget": -1}, "thinking_token_budget"),
        ({"chat": None, "text": "a", "thinking_token_budget": 1}, "thinking_token_budget"),
        ({"constraint": {"regex": "a"}, "ignore_eos": True}, "ignore_eos"),
        ({"constraint": {}}, "constraint has 0"),
        ({"constraint": {"regex": "a", "choices": ["a"]}}, "constraint has 2"),
        ({"chat": CHAT | {"tool_choice": "required"}}, "tool_choice"),
        ({"chat": CHAT | {"tools": TOOLS, "tool_choice": "g"}}, 'tool_choice names the tool "g"'),
        ({"chat": CHAT | {"tools": TOOLS, "allowed_tools": ["g"]}}, "allowed_tools"),
        ({"chat": CHAT | {"tools": ['{"name": "f", "strict": 1}']}}, "tools[0].strict"),
        ({"chat": continued("user", "a", add_generation_prompt=True)}, "continue_final_message"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(service, fields, named):
    with fails_with("INVALID_ARGUMENT", named):
        service.grpc.generate(**{"chat": CHAT} | fields)
