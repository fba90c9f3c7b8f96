"""The Messages API, held against the types of the anthropic package."""

import json
import typing

import pydantic
import pytest
from anthropic import APIStatusError
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent, message_create_params
from support.agent_turns import (
    ARGUMENTS,
    CHAT_TOOL,
    MESSAGES_TOOL,
    THINKS_AND_CALLS,
    WHOLE_AND_MALFORMED_CALLS,
    next_chat,
)
from support.http_client import MESSAGES, anthropic_client, fetch
from support.scripted_service import HI
from support.stand_in_worker import CHUNK

ASK = {"model": "tiny", "max_tokens": 999, "messages": HI, "tools": [MESSAGES_TOOL]}


@pytest.fixture
def service(agent_service):
    agent_service.say(THINKS_AND_CALLS)
    return agent_service


@pytest.fixture
def client(service):
    with anthropic_client(service.server) as client:
        yield client


def ask(service, path=MESSAGES, **body):
    answer = fetch(service.server, path, ASK | body)
    assert answer.status == 200, answer.text
    Message.model_validate(answer.json)
    return answer.json


def test_a_message_has_thinking_text_and_calls(service):
    ask(service)
    message = ask(service, seed=7)
    thinking, text, *calls = message["content"]
    assert (thinking["thinking"], text["text"]) == ("Hm, é.", "Let me see.")
    assert [call["input"] for call in calls] == ARGUMENTS
    assert (message["stop_reason"], message["system_fingerprint"]) == ("tool_use", "f1")
    prompt, usage = len(service.worker.requests[-1].prompt), message["usage"]
    assert usage["cache_read_input_tokens"] == (prompt - 1) // CHUNK * CHUNK > 0
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == prompt
    assert usage["output_tokens"] == len(service.worker.script)
    assert message["reprise"] == service.chat(tools=[CHAT_TOOL], seed=7).json["reprise"]


def test_a_stream_adds_up_to_the_whole_message(service, client):
    answer = fetch(service.server, MESSAGES, ASK | {"stream": True, "seed": 7})
    first, *middle, delta, last = events = answer.named_events
    pydantic.TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
    whole = ask(service, seed=7)
    assert (first["message"]["reprise"], last["reprise"]) == ({"seed": 7}, whole["reprise"])
    assert first["message"]["id"] == "msg_" + answer.headers["request-id"]
    assert (delta["type"], last["type"]) == ("message_delta", "message_stop")
    edges = [(e["type"][14:], e["index"]) for e in middle if "delta" not in e]
    assert edges == [(edge, index) for index in range(4) for edge in ("start", "stop")]
    with client.messages.stream(**ASK) as stream:
        gathered = stream.get_final_message().to_dict()
    for field in ("content", "stop_reason", "usage"):
        assert gathered[field] == whole[field]


def test_each_way_to_end_has_its_reason(service):
    def ending(**body):
        message = ask(service, **body)
        return message["stop_reason"], message["stop_sequence"]

    service.say("The keeper lit the lamp")
    assert ending() == ("end_turn", None)
    assert ending(max_tokens=2) == ("max_tokens", None)
    assert ending(stop_sequences=["oil", " lit"]) == ("stop_sequence", " lit")
    service.worker.script = service.encode("z" * 999)
    long = [{"role": "user", "content": "z" * 3800}]
    assert ending(messages=long) == ("model_context_window_exceeded", None)


def test_a_call_that_is_cut_short_does_not_pass_for_a_whole_one(service):
    message = ask(service, max_tokens=len(service.worker.script) - 20)
    assert message["stop_reason"] == "max_tokens"
    (text,) = message["content"][-1]["input"].values()
    assert json.dumps(ARGUMENTS[1], separators=(",", ":")).startswith(text)
    assert list(message["content"][-1]["input"]) == ["INVALID_JSON"]


def test_a_malformed_call_fails_a_stream(service, client):
    service.say(WHOLE_AND_MALFORMED_CALLS)
    assert list(ask(service)["content"][-1]["input"]) == ["INVALID_JSON"]
    with pytest.raises(APIStatusError, match="valid JSON"), client.messages.stream(**ASK) as stream:
        stream.get_final_message()


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_every_form_of_the_content_goes_back_as_the_same_history(service, client, display):
    body = ASK | {"thinking": {"type": "adaptive", "display": display}}
    whole = client.messages.create(**body).content
    with client.messages.stream(**body) as stream:
        streamed = stream.get_final_message().content
    assert whole[0].thinking == streamed[0].thinking == ("" if display == "omitted" else "Hm, é.")
    ids = [call.id for call in whole[2:]]
    service.chat(messages=next_chat(ids), tools=[CHAT_TOOL])
    expected = service.last_prompt
    results = [
        {"type": "tool_result", "tool_use_id": id, "content": content}
        for id, content in zip(ids, ["At six.", [{"type": "text", "text": "At six."}]], strict=True)
    ]
    for content in (whole, streamed, [block.model_dump() for block in streamed]):
        turns = [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        client.messages.create(**body | {"messages": HI + turns})
        assert service.last_prompt == expected


def test_what_a_coding_agent_sends_by_default_works(service):
    cached = {"cache_control": {"type": "ephemeral"}}
    call = {"type": "tool_use", "id": "1", "name": "tide", "input": {"serial": 10**25 + 1}}
    failed = {"type": "tool_result", "tool_use_id": "1", "content": "No port.", "is_error": True}
    ask(
        service,
        MESSAGES + "?beta=true",
        system=[
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1a;"},
            {"type": "text", "text": "Be brief."} | cached,
        ],
        messages=[
            *HI,
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [failed, {"type": "text", "text": "Go on."} | cached]},
        ],
        tools=[MESSAGES_TOOL | cached],
        max_tokens=32000,
        temperature=1,
        metadata={"user_id": "u" * 400},
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    )
    assert "high<|im_start|>system\nBe brief.<|im_end|>" in service.last_prompt
    assert str(10**25 + 1) in service.last_prompt
    assert "tool1\nError: No port.<|im_end|>\n<|im_start|>user\nGo on." in service.last_prompt


def test_thinking_can_be_turned_off(service):
    ask(service, thinking={"type": "disabled"})
    assert service.last_prompt.endswith("<think></think>")


def test_tokens_are_counted_as_a_request_would_have_them(service, client):
    body = {name: ASK[name] for name in ("model", "messages", "tools")} | {"system": "Be brief."}
    body["output_config"] = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
    ask(service, **body)
    count = client.messages.count_tokens(**body).input_tokens
    assert count == len(service.worker.requests[-1].prompt)


def refusal(service, body, path=MESSAGES):
    answer = fetch(service.server, path, body)
    return answer.status, ErrorResponse.model_validate(answer.json).error


def turn(role, **block):
    return {"messages": [{"role": role, "content": [block]}, *HI]}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": [], "system": "a"}, "messages"),
        ({"stop_sequences": ["a", ""]}, "stop_sequences[1]"),
        ({"stop_token_ids": [99999]}, "stop_token_ids"),
        ({"inference_geo": "us"}, "inference_geo"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": [MESSAGES_TOOL | {"input_examples": [{"a": 1}]}]}, "tools[0].input_examples"),
        ({"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"thinking": {"type": "between_tools"}}, "thinking.type"),
        (
            {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}},
            "context_management.edits[0].keep",
        ),
        (turn("user", type="image", source={}), "messages[0].content[0].type"),
        (turn("user", type="tool_use", id="1"), "messages[0].content[0].type"),
        (turn("assistant", type="redacted_thinking", data="a"), "messages[0].content[0].type"),
        (turn("assistant", type="thinking", signature="Eu"), "messages[0].content[0].signature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(service, body, field):
    status, error = refusal(service, ASK | body)
    assert (status, error.type, error.message.split()[0]) == (400, "invalid_request_error", field)


def test_no_option_of_the_anthropic_package_goes_unread(service):
    names = typing.get_type_hints(message_create_params.MessageCreateParamsStreaming).keys()
    for name in names - {"cache_control", "service_tier", "speed"}:
        assert refusal(service, ASK | {name: [[[0.5]]]})[1].message.startswith(name)


@pytest.mark.parametrize("path", [MESSAGES, MESSAGES + "/count_tokens"])
def test_other_errors_have_anthropics_types(service, path):
    for body, expected in [
        (b"{", (400, "invalid_request_error")),
        (ASK | {"model": "other"}, (404, "not_found_error")),
        (None, (405, "invalid_request_error")),
        (ASK | {"fingerprint": "f2"}, (412, "invalid_request_error")),
    ]:
        status, error = refusal(service, body, path)
        assert (status, error.type) == expected
