"""The Responses API, held against the types of the openai package."""

import json
import typing

import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent, response_create_params
from support.agent_turns import (
    ARGUMENTS,
    CHAT_TOOL,
    RESPONSES_TOOL,
    THINKS_AND_CALLS,
    WHOLE_AND_MALFORMED_CALLS,
    call_text,
    next_chat,
)
from support.http_client import RESPONSES, fetch, openai_client
from support.scripted_service import HI, refused_field
from support.stand_in_worker import CHUNK

ASK = {"model": "tiny", "input": HI, "tools": [RESPONSES_TOOL]}


@pytest.fixture
def service(agent_service):
    agent_service.say(THINKS_AND_CALLS)
    return agent_service


def respond(service, **body):
    answer = fetch(service.server, RESPONSES, ASK | body)
    assert answer.status == 200, answer.text
    Response.model_validate(answer.json)
    return answer.json


def stream(service, **body):
    events = fetch(service.server, RESPONSES, ASK | body | {"stream": True}).named_events
    pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def prompt_of_chat(service, messages, **body):
    assert service.chat(messages=messages, **{"tools": [CHAT_TOOL]} | body).status == 200
    return service.last_prompt


def without_ids(items):
    return [{name: value for name, value in item.items() if name != "id"} for item in items]


def test_a_response_has_reasoning_text_and_calls(service):
    respond(service)
    response = respond(service, seed=7, metadata={"shelf": "3"})
    reasoning, message, *calls = response["output"]
    assert reasoning["content"] == [{"type": "reasoning_text", "text": "Hm, é."}]
    assert message["content"][0]["text"] == "Let me see."
    assert [json.loads(call["arguments"]) for call in calls] == ARGUMENTS
    assert len({item["id"] for item in response["output"]}) == 4
    assert (response["status"], response["system_fingerprint"]) == ("completed", "f1")
    assert (response["tools"], response["metadata"]) == (ASK["tools"], {"shelf": "3"})
    prompt, usage = len(service.worker.requests[-1].prompt), response["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (prompt, len(service.worker.script))
    assert usage["input_tokens_details"]["cached_tokens"] == (prompt - 1) // CHUNK * CHUNK > 0
    assert response["reprise"] == service.chat(tools=[CHAT_TOOL], seed=7).json["reprise"]


def test_a_stream_adds_up_to_the_whole_response(service):
    events = stream(service, seed=7)
    whole, final = respond(service, seed=7), events[-1]["response"]
    assert without_ids(final["output"]) == without_ids(whole["output"])
    assert events[-1]["reprise"] == final["reprise"] == whole["reprise"]
    assert events[0]["response"]["reprise"] == {"seed": 7}
    for index, item in enumerate(final["output"]):
        added, *middle, done = [event for event in events if event.get("output_index") == index]
        assert (added["item"]["id"], done["item"]) == (item["id"], item)
        text = item.get("arguments") or item["content"][0]["text"]
        assert "".join(event.get("delta", "") for event in middle) == text
    indices = [event["output_index"] for event in events[2:-1]]
    assert indices == sorted(indices)


def test_what_is_said_between_calls_is_not_lost(service):
    service.say(call_text(ARGUMENTS[0]), "And then.", call_text(ARGUMENTS[1]))
    for output in (respond(service)["output"], stream(service)[-1]["response"]["output"]):
        texts = [item["content"][0]["text"] for item in output if item["type"] == "message"]
        assert (len(output), "".join(texts)) == (3, "And then.")


def test_a_reply_that_is_cut_short_is_incomplete(service):
    last = stream(service, max_output_tokens=14)[-1]
    assert last["type"] == "response.incomplete"
    for response in (last["response"], respond(service, max_output_tokens=14)):
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        assert response["status"] == response["output"][-1]["status"] == "incomplete"


def test_a_malformed_call_is_incomplete(service):
    service.say(WHOLE_AND_MALFORMED_CALLS)
    for response in (stream(service)[-1]["response"], respond(service)):
        calls = [item for item in response["output"] if item["type"] == "function_call"]
        assert [call["status"] for call in calls] == ["completed", "incomplete"]


def test_too_many_tools_are_refused_as_they_are_read(service):
    functions = [{"name": str(number)} for number in range(70_000)]
    tools = [{"type": "namespace", "name": "n", "tools": functions}]
    answer = fetch(service.server, RESPONSES, ASK | {"tools": tools})
    assert refused_field(answer) == "tools"
    assert "more than 65536 functions" in answer.error["message"]


def test_every_form_of_the_output_goes_back_as_the_same_history(service):
    ask = ASK | {"include": ["reasoning.encrypted_content"]}
    with openai_client(service.server) as client:
        whole = client.responses.create(**ask).output
        with client.responses.stream(**ask) as events:
            streamed = events.get_final_response().output
        dumped = [item.model_dump(by_alias=True) for item in streamed]
        only_packed = [dumped[0] | {"content": None}, *dumped[1:]]
        ids = [call.call_id for call in whole[2:]]
        expected = prompt_of_chat(service, next_chat(ids))
        results = [
            {"type": "function_call_output", "call_id": ids[0], "output": "At six."},
            {"type": "function_call_output", "call_id": ids[1]}
            | {"output": [{"type": "input_text", "text": "At six."}]},
        ]
        for output in (whole, streamed, dumped, only_packed):
            client.responses.create(**ask | {"input": [*HI, *output, *results]})
            assert service.last_prompt == expected


def test_what_a_coding_agent_sends_by_default_works(service):
    service.say(call_text(ARGUMENTS[0], "sea__tide"))
    space = {"type": "namespace", "name": "sea", "description": "Tides.", "tools": [RESPONSES_TOOL]}
    rules = {"type": "message", "role": "developer"}
    body = {
        "instructions": "Be brief.",
        "input": [rules | {"content": [{"type": "input_text", "text": "Ask first."}]}, *HI],
        "tools": [RESPONSES_TOOL | {"strict": False}, space],
        "tool_choice": "auto",
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "prompt_cache_key": "thread",
        "client_metadata": {"window": "1"},
    }
    (call,) = respond(service, **body)["output"]
    assert (call["namespace"], call["name"]) == ("sea", "tide")
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "At six."}
    respond(service, **body | {"input": [*body["input"], call, result]})
    prompt = service.last_prompt
    assert '"name": "sea__tide", "description": "Tides.\\n\\nThe next' in prompt
    assert "medium<|im_start|>system\nBe brief.\n\nAsk first.<|im_end|>" in prompt
    assert call_text(ARGUMENTS[0], "sea__tide") in prompt


CALL = {"type": "function_call", "call_id": "1", "name": "tide"}
PICTURE = {"role": "user", "content": [{"type": "input_image", "file_id": "1"}]}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [RESPONSES_TOOL | {"defer_loading": True}]}, "tools[0].defer_loading"),
        ({"tools": [RESPONSES_TOOL] * 2}, "tools[1].name"),
        ({"tool_choice": {"type": "mcp"}}, "tool_choice.type"),
        ({"max_tokens": 5}, "max_tokens"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [PICTURE]}, "input[0].content[0].type"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input[0].type"),
        (
            {"input": [{"type": "reasoning", "encrypted_content": "gA"}]},
            "input[0].encrypted_content",
        ),
        (
            {"instructions": "a", "input": [*HI, CALL, CALL | {"arguments": "[]"}]},
            "input[2].arguments",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(service, body, field):
    answer = fetch(service.server, RESPONSES, ASK | body)
    assert refused_field(answer) == field
    assert answer.error["message"].startswith(field)


def test_no_option_of_the_openai_package_goes_unread(service):
    names = typing.get_type_hints(response_create_params.ResponseCreateParamsStreaming).keys()
    for name in names - {"metadata", "safety_identifier", "service_tier", "store", "user"}:
        answer = fetch(service.server, RESPONSES, ASK | {name: [[[0.5]]]})
        assert refused_field(answer).startswith(name)
