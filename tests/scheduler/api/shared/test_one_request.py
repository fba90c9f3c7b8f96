"""However a request is spelt, a worker is asked the same, and an error names the field as spelt."""

import json

import pytest
from support.agent_turns import (
    CHAT_TOOL,
    FUNCTION,
    MESSAGES_TOOL,
    RESPONSES_TOOL,
    SCHEMA,
    what_is_asked,
)
from support.http_client import CHAT, COMPLETIONS, MESSAGES, RESPONSES, fetch
from support.programs import wait_until
from support.scripted_service import HI

PLAIN = {
    CHAT: {"messages": HI, "max_tokens": 9},
    RESPONSES: {"input": "Hi", "max_output_tokens": 9},
    MESSAGES: {"messages": HI, "max_tokens": 9},
}
CHAT_TOOLS = [CHAT_TOOL, {"type": "function", "function": FUNCTION | {"name": "auto"}}]
TOOLS = {
    CHAT: CHAT_TOOLS,
    RESPONSES: [RESPONSES_TOOL, RESPONSES_TOOL | {"name": "auto"}],
    MESSAGES: [MESSAGES_TOOL, MESSAGES_TOOL | {"name": "auto"}],
}


def everywhere(**options):
    return dict.fromkeys(PLAIN, options)


def formats(schema):
    named = {"name": "a", "schema": schema, "strict": True}
    return {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": named}},
        RESPONSES: {"text": {"format": {"type": "json_schema"} | named}},
        MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }


def strict_tools(schema):
    function = {"name": "f", "parameters": schema, "strict": True}
    return {
        CHAT: {"tools": [{"type": "function", "function": function}]},
        RESPONSES: {"tools": [{"type": "function"} | function]},
        MESSAGES: {"tools": [{"name": "f", "input_schema": schema, "strict": True}]},
    }


def choosing(*choices):
    return {p: {"tools": TOOLS[p], "tool_choice": c} for p, c in zip(PLAIN, choices, strict=False)}


def named(name):
    chat, flat = {"function": {"name": name}}, {"name": name}
    return choosing(
        {"type": "function"} | chat, {"type": "function"} | flat, {"type": "tool"} | flat
    )


def chat_with(tools=CHAT_TOOLS, **fields):
    return {"chat": {"messages": HI, "tools": [json.dumps(tool) for tool in tools]} | fields}


SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "logit_bias": {7: 1}, "seed": 1}
OURS = {"conversation_id": "c", "fingerprint": "f1", "cache_salt": "s", "priority": 2}
HUGE = {"type": "object", "properties": {"a": {"const": 10**25 + 1}}}
ONE_CALL = {"parallel_tool_calls": False}
PREFILLED = [*HI, {"role": "assistant", "content": "The"}]

# Each has the fields of a gRPC request, and the bodies that must mean the same.
CASES = {
    "sampling": ({"sampling": SAMPLING}, everywhere(**SAMPLING)),
    **{
        name: ({name: value}, everywhere(**{name: value}))
        for name, value in (OURS | {"bypass_cache": True, "min_tokens": 4}).items()
    },
    "truncation": ({"truncate_prompt_tokens": 3}, everywhere(truncate_prompt_tokens=3)),
    "thinking budget": (
        {"thinking_token_budget": 2},
        everywhere(thinking_token_budget=2)
        | {MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 2}}},
    ),
    "schema": ({"constraint": {"json_schema": json.dumps(HUGE)}}, formats(HUGE)),
    "any object": (
        {"constraint": {"json_schema": '{"type": "object"}'}},
        {
            CHAT: {"response_format": {"type": "json_object"}},
            RESPONSES: {"text": {"format": {"type": "json_object"}}},
            MESSAGES: {"structured_outputs": {"json_object": True}},
        },
    ),
    **{
        f"structured_outputs, {type(value).__name__} {name}": (
            {"constraint": constraint},
            everywhere(structured_outputs={name: value}),
        )
        for name, value, constraint in [
            ("json", SCHEMA, {"json_schema": json.dumps(SCHEMA)}),
            ("json", json.dumps(SCHEMA), {"json_schema": json.dumps(SCHEMA)}),
            ("regex", "a+", {"regex": "a+"}),
            ("choice", ["a", "b"], {"choices": ["a", "b"]}),
            ("grammar", 'root ::= "a"', {"grammar": 'root ::= "a"'}),
        ]
    },
    "strict": (chat_with(strict_tools(SCHEMA)[CHAT]["tools"]), strict_tools(SCHEMA)),
    "schema beside tools": (
        chat_with() | {"constraint": {"json_schema": json.dumps(HUGE, indent=1)}},
        {path: body | {"tools": TOOLS[path]} for path, body in formats(HUGE).items()},
    ),
    "auto": (chat_with(), choosing("auto", "auto", {"type": "auto"})),
    "none": (chat_with(tool_choice="none"), choosing("none", "none", {"type": "none"})),
    "required": (
        chat_with(tool_choice="required"),
        choosing("required", "required", {"type": "any"}),
    ),
    "named": (chat_with(tool_choice="tide"), named("tide")),
    "named like a mode": (
        chat_with(tool_choice="required", allowed_tools=["auto"], **ONE_CALL),
        named("auto"),
    ),
    "allowed": (
        chat_with(allowed_tools=["tide"]),
        choosing(
            {"type": "allowed_tools"}
            | {"allowed_tools": {"mode": "auto", "tools": [named("tide")[CHAT]["tool_choice"]]}},
            {
                "type": "allowed_tools",
                "mode": "auto",
                "tools": [{"type": "function", "name": "tide"}],
            },
        ),
    ),
    "one call": (
        chat_with(**ONE_CALL),
        {path: {"tools": TOOLS[path]} | ONE_CALL for path in (CHAT, RESPONSES)}
        | {MESSAGES: choosing(0, 0, {"type": "auto", "disable_parallel_tool_use": True})[MESSAGES]},
    ),
    "continued": (
        {"chat": {"messages": PREFILLED, "continue_final_message": True}},
        {
            CHAT: {"messages": PREFILLED, "continue_final_message": True},
            MESSAGES: {"messages": PREFILLED},
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_worker_is_asked_the_same_over_every_route(agent_service, name):
    def asked(**fields):
        plain = {"chat": {"messages": HI}, "max_tokens": 9, "sampling": {"seed": 1}}
        agent_service.grpc.generate(**plain | fields)
        return what_is_asked(agent_service.worker.requests[-1])

    fields, bodies = CASES[name]
    expected = asked(**fields)
    assert (expected == asked()) == (name in ("fingerprint", "none"))
    for path, body in bodies.items():
        answer = fetch(agent_service.server, path, PLAIN[path] | {"seed": 1} | body)
        assert answer.status == 200, answer.text
        assert what_is_asked(agent_service.worker.requests[-1]) == expected, path


UNENFORCED = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}


@pytest.mark.parametrize(
    ("bodies", "fields"),
    [
        (
            formats(UNENFORCED),
            "response_format.json_schema.schema text.format.schema output_config.format.schema",
        ),
        (
            strict_tools(UNENFORCED),
            "tools[0].function.parameters tools[0].parameters tools[0].input_schema",
        ),
        (everywhere(structured_outputs={"regex": "("}), "structured_outputs.regex " * 3),
        (everywhere(structured_outputs={"regex": "a", "json": {}}), "structured_outputs " * 3),
        (named("absent"), "tool_choice " * 3),
    ],
    ids=["schema", "tool", "regex", "two constraints", "choice"],
)
def test_an_error_names_the_field_as_its_dialect_spells_it(agent_service, bodies, fields):
    for (path, body), field in zip(bodies.items(), fields.split(), strict=True):
        answer = fetch(agent_service.server, path, PLAIN[path] | body)
        assert answer.status == 400
        assert answer.error["message"].split()[0].rstrip(":") == field
        assert answer.error.get("param", field) == field


def test_the_model_is_told_of_a_schema_only_beside_tools(agent_service):
    body = {"messages": [*PREFILLED, *HI], "max_tokens": 1} | formats({"type": "object"})[CHAT]
    hint = 'Hi\n\nWrite your final answer as JSON that matches this schema:\n{"type":"object"}'
    agent_service.chat(**body, tools=CHAT_TOOLS)
    assert hint + "<|im_end|>\n<|im_start|>assistant\nThe" in agent_service.last_prompt
    for options in ({}, {"tools": CHAT_TOOLS, "tool_choice": "none"}):
        agent_service.chat(**body, **options)
        assert "JSON" not in agent_service.last_prompt


def test_two_constraints_are_refused(agent_service):
    for path, body in formats(SCHEMA).items():
        both = PLAIN[path] | body | {"structured_outputs": {"regex": "a"}}
        assert "another option" in fetch(agent_service.server, path, both).error["message"]


def test_an_overflow_has_the_words_that_clients_look_for(agent_service):
    long = [{"role": "user", "content": "z" * 5000}]
    for path, body in [
        (CHAT, {"messages": long}),
        (COMPLETIONS, {"prompt": "z" * 300_000}),
        (RESPONSES, {"input": long}),
        (MESSAGES, {"messages": long, "max_tokens": 1}),
    ]:
        message = fetch(agent_service.server, path, body).error["message"]
        assert message.startswith("prompt is too long: this model's maximum context length is")


def test_thinking_is_counted_and_special_tokens_may_be_kept(agent_service):
    agent_service.say("<think>", "Hm.", "</think>", "a<|im_start|>b")
    over_grpc = agent_service.grpc.generate(chat={"messages": HI}).finish.reasoning_tokens
    assert 0 < over_grpc < len(agent_service.worker.script)
    chat, response, message = (
        fetch(agent_service.server, path, body | {"skip_special_tokens": False}).json
        for path, body in [
            (CHAT, {"messages": HI}),
            (RESPONSES, {"input": HI}),
            (MESSAGES, {"messages": HI, "max_tokens": 99}),
        ]
    )
    assert {
        chat["usage"]["completion_tokens_details"]["reasoning_tokens"],
        response["usage"]["output_tokens_details"]["reasoning_tokens"],
        message["usage"]["output_tokens_details"]["thinking_tokens"],
    } == {over_grpc}
    assert {
        chat["choices"][0]["message"]["content"],
        response["output"][1]["content"][0]["text"],
        message["content"][1]["text"],
    } == {"a<|im_start|>b"}


def test_the_end_user_reaches_the_log(agent_service):
    for path, body, user in [
        (CHAT, {"user": "user-1"}, "user-1"),
        (RESPONSES, {"safety_identifier": "user-2"}, "user-2"),
        (MESSAGES, {"metadata": {"user_id": "user-3"}}, "user-3"),
    ]:
        fetch(agent_service.server, path, PLAIN[path] | body)
        wait_until(lambda user=user: user in agent_service.server.log, "it is logged", deadline=10)
