"""Each field of a request, over either protocol, is honoured or refused by name."""

import json
import typing

import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from support.http_client import CHAT, COMPLETIONS, fetch, openai_client
from support.programs import DEADLINE
from support.protos import inference
from support.rpc_errors import fails_with
from support.scripted_service import HI, ScriptedService, refused_field

TOOL = {"type": "function", "function": {"name": "f"}}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    template = "{{ tools }}{{ messages }}<tool_call>{...}{# <think> #}"
    return ScriptedService(launch_for_module, stand_in_for_module, folder, template)


def assistant(**fields):
    return {"role": "assistant", "content": "a"} | fields


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ({"role": "user", "text": "Hi"}, "text"),
        ({"role": "user"}, "content"),
        ({"role": "tool", "content": None, "tool_call_id": "1"}, "content"),
        (assistant(prefix=True), "prefix"),
        (assistant(partial=True), "partial"),
        (assistant(thinking="Hm."), "thinking"),
        (assistant(reasoning_content="Hm.", reasoning="Ha."), "reasoning"),
        (assistant(content=[{"type": "text", "text": "a", "weight": 0}]), "content[0].weight"),
        (assistant(tool_calls=[CALL | {"input": "x"}]), "tool_calls[0].input"),
        (
            assistant(tool_calls=[{"function": {"name": "f", "parameters": {"a": 1}}}]),
            "tool_calls[0].function.parameters",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_that_would_lose_something_is_refused(service, message, field):
    assert refused_field(service.chat(messages=[*HI, message])) == f"messages[1].{field}"


def test_what_sdks_echo_back_from_a_reply_passes(service):
    service.say('<think>Hm.</think>a<tool_call>{"name": "f"}</tool_call>')
    with openai_client(service.server) as client:
        ask = {"model": "tiny", "tools": [TOOL]}
        whole = client.chat.completions.create(messages=HI, **ask).choices[0].message
        with client.chat.completions.stream(messages=HI, **ask) as stream:
            streamed = stream.get_final_completion().choices[0].message
        part = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
        padded = whole.model_dump() | {"content": [part], "prefix": False, "thinking_blocks": []}
        padded |= {"reasoning": "Hm.", "provider_specific_fields": {"refusal": None}}
        prompts = set()
        for echo in (whole, whole.model_dump(), streamed, streamed.model_dump(), padded):
            client.chat.completions.create(messages=[*HI, echo], **ask)
            prompts.add(service.last_prompt)
    (prompt,) = prompts
    assert "'reasoning_content': 'Hm.'" in prompt


def test_a_refusal_is_what_the_assistant_said(service):
    service.chat(messages=[{"role": "assistant", "content": None, "refusal": "I cannot."}])
    assert "'content': 'I cannot.'" in service.last_prompt


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"stream_options": {"include_obfuscation": 1}}, "stream_options.include_obfuscation"),
        ({"stream_options": {"chunk_size": 2}}, "stream_options.chunk_size"),
        ({"prompt_cache_retention": "never"}, "prompt_cache_retention"),
        ({"prompt_cache_retention": ""}, "prompt_cache_retention"),
        ({"prompt_cache_options": {"mode": "off"}}, "prompt_cache_options.mode"),
        ({"prompt_cache_options": {"retention": "none"}}, "prompt_cache_options.retention"),
        ({"prompt_cache_options": {"ttl": "soon"}}, "prompt_cache_options.ttl"),
        ({"prompt_cache_options": {"ttl": "0"}}, "prompt_cache_options.ttl"),
        ({"prompt_cache_options": {"ttl": 30}}, "prompt_cache_options.ttl"),
        ({"logprobs": False, "top_logprobs": 2}, "top_logprobs"),
        ({"chat_template_kwargs": {"continue_final_message": 1}}, "continue_final_message"),
        (
            {
                "add_generation_prompt": True,
                "chat_template_kwargs": {"add_generation_prompt": False},
            },
            "add_generation_prompt",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_within_another_is_refused_by_name(service, body, field):
    assert refused_field(service.chat(**body)) == field


def test_a_stream_may_ask_for_obfuscation(service):
    assert service.chat(stream=True, stream_options={"include_obfuscation": True}).status == 200


def test_openais_values_for_the_cache_are_accepted(service):
    for retention in ("in_memory", "in-memory", "24h"):
        answer = service.chat(prompt_cache_retention=retention, bypass_cache=True)
        assert answer.status == 200, answer.text


def test_explicit_caching_with_no_breakpoint_stays_out_of_the_cache(service):
    part = {"type": "text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}
    marked = [{"role": "user", "content": [part]}]
    for mode, messages, bypasses in (
        ("explicit", HI, True),
        ("explicit", marked, False),
        ("implicit", HI, False),
    ):
        answer = service.chat(messages=messages, prompt_cache_options={"mode": mode, "ttl": "30m"})
        assert (answer.status, service.worker.requests[-1].bypass_cache) == (200, bypasses)


# As docs/reference/http-api.md lists them.
WITHOUT_EFFECT = {"metadata", "prediction", "safety_identifier", "service_tier", "store", "user"}


@pytest.mark.parametrize(
    ("path", "body", "types"),
    [
        (CHAT, {"messages": HI}, chat_create_params),
        (COMPLETIONS, {"prompt": "a"}, completion_create_params),
    ],
    ids=["chat", "completions"],
)
def test_no_option_of_the_openai_package_goes_unread(service, path, body, types):
    for name in (
        typing.get_type_hints(types.CompletionCreateParamsStreaming).keys() - WITHOUT_EFFECT
    ):
        answer = fetch(service.server, path, body | {name: [[[0.5]]]})
        assert refused_field(answer).startswith(name)


@pytest.mark.parametrize(
    ("tool", "field"),
    [
        ({"function": {"name": "f", "strict": 1}}, "tools[0].function.strict"),
        (TOOL | {"strict": "yes"}, "tools[0].strict"),
        ({"type": "custom", "custom": {"name": "f"}}, "tools[0].type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_both_protocols_refuse_the_same_tools(service, tool, field):
    assert refused_field(service.chat(tools=[tool])) == field
    with fails_with("INVALID_ARGUMENT", field):
        service.grpc.generate(chat={"messages": HI, "tools": [json.dumps(tool)]})


FIELD_99 = b"\x98\x06\x01"
FIELD_1_AS_A_NUMBER = b"\x08\x01"


@pytest.mark.parametrize(
    ("part", "extra", "words"),
    [
        (lambda request: request, FIELD_99, "GenerateRequest has the unknown field 99"),
        (lambda request: request, FIELD_1_AS_A_NUMBER, "GenerateRequest has the unknown field 1"),
        (lambda request: request.sampling, FIELD_99, "sampling has the unknown field 99"),
        (lambda request: request.chat.messages[0], FIELD_99, "chat.messages[0] has the unknown"),
    ],
    ids=["request", "type", "sampling", "message"],
)
def test_a_newer_clients_field_is_refused(service, part, extra, words):
    request = inference.GenerateRequest(chat={"messages": HI}, sampling={"logit_bias": {5: 1}})
    part(request).MergeFromString(extra)
    with fails_with("INVALID_ARGUMENT", words):
        list(service.grpc.inference.Generate(request, timeout=DEADLINE))
