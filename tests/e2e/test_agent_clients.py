"""Real clients, unchanged, finish a tool loop and a structured answer on a real model.

Each test imports its own client, after `offline` has told the clients to call nobody else.
"""

import asyncio
import json
import socket
import subprocess
import sys

import pydantic
import pytest
from support import checkpoints
from support.http_client import anthropic_client, openai_client
from support.programs import DEADLINE, ROOT

MODEL = "granite"
QUESTION = "When is high tide in Brest?"
ASK = [{"role": "user", "content": QUESTION}]
TIME = "06:42"
# Only a constraint makes JSON of the reply to this.
NOTE = f"High tide in Brest is at {TIME}. Give the port and the time."
LIMIT = 80
CONTEXT = 1024
TOO_LONG = "tide " * 2 * CONTEXT

# With one definition for every client, most of each prompt is in the cache.
FUNCTION = {
    "name": "get_high_tide",
    "description": "Get the time of the next high tide in a port.",
    "parameters": {
        "type": "object",
        "properties": {"port": {"type": "string"}},
        "required": ["port"],
    },
}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]


def get_high_tide(port: str) -> str:
    """Get the time of the next high tide in a port."""
    return {"Brest": TIME}[port]


class Tide(pydantic.BaseModel):
    port: str
    time: str


EXPECTED = Tide(port="Brest", time=TIME)

QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # Or it reads any .env file that it finds.
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="module")
def server(launch_for_module):
    flags = [f"--model-name={MODEL}", f"--max-context={CONTEXT}", "--warm-ahead=false"]
    return launch_for_module.serve(checkpoints.tool_calling_model(), *flags)


@pytest.fixture(autouse=True)
def offline(server, monkeypatch):
    """Stops any attempt to reach something other than the server, and fails the test for it."""
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    strays = []

    def guarded(call, address_of):
        def check(*arguments, **options):
            host, port = address_of(arguments)[:2]
            if host not in ("127.0.0.1", b"127.0.0.1") or int(port) != server.http_port:
                strays.append((host, port))
                raise ConnectionRefusedError(host)
            return call(*arguments, **options)

        return check

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda given: given))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda g: g[1]))
    yield
    assert strays == []


def conforms(value, kind):
    """The SDKs build their objects without checking them."""
    pydantic.TypeAdapter(kind).validate_python(value.to_dict())
    return value


def test_openai_chat(server):
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    options = {"model": MODEL, "temperature": 0, "max_completion_tokens": LIMIT}
    with openai_client(server) as client:
        with client.chat.completions.stream(messages=ASK, tools=CHAT_TOOLS, **options) as stream:
            assert [conforms(e.chunk, ChatCompletionChunk) for e in stream if e.type == "chunk"]
            message = stream.get_final_completion().choices[0].message
        (call,) = message.tool_calls
        result = get_high_tide(**json.loads(call.function.arguments))
        history = [*ASK, message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        reply = client.chat.completions.create(messages=history, tools=CHAT_TOOLS, **options)
        assert TIME in conforms(reply, ChatCompletion).choices[0].message.content
        assert reply.usage.prompt_tokens_details.cached_tokens > 0

        note = [{"role": "user", "content": NOTE}]
        parsed = client.chat.completions.parse(messages=note, response_format=Tide, **options)
        assert parsed.choices[0].message.parsed == EXPECTED


def test_openai_responses(server):
    from openai.types.responses import Response, ResponseStreamEvent

    options = {"model": MODEL, "temperature": 0, "max_output_tokens": LIMIT}
    tools = [{"type": "function"} | FUNCTION]
    with openai_client(server) as client:
        stream = client.responses.create(input=ASK, tools=tools, stream=True, **options)
        *_, last = (conforms(event, ResponseStreamEvent) for event in stream)
        (call,) = last.response.output
        result = {"type": "function_call_output", "call_id": call.call_id}
        result["output"] = get_high_tide(**json.loads(call.arguments))
        reply = client.responses.create(input=[*ASK, call, result], tools=tools, **options)
        assert TIME in conforms(reply, Response).output_text
        assert reply.usage.input_tokens_details.cached_tokens > 0

        with client.responses.stream(input=NOTE, text_format=Tide, **options) as stream:
            assert stream.get_final_response().output_parsed == EXPECTED


def test_anthropic(server):
    from anthropic.types import Message, RawMessageStreamEvent

    options = {"model": MODEL, "max_tokens": LIMIT, "extra_body": {"temperature": 0}}
    tool = dict(FUNCTION)
    tool["input_schema"] = tool.pop("parameters")
    with anthropic_client(server) as client:
        with client.messages.stream(messages=ASK, tools=[tool], **options) as stream:
            (call,) = stream.get_final_message().content
        result = {"type": "tool_result", "tool_use_id": call.id}
        result["content"] = get_high_tide(**call.input)
        turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        stream = client.messages.create(messages=ASK + turns, tools=[tool], stream=True, **options)
        events = [conforms(event, RawMessageStreamEvent) for event in stream]
        assert TIME in "".join(e.delta.text for e in events if e.type == "content_block_delta")
        assert conforms(events[0].message, Message).usage.cache_read_input_tokens > 0

        note = [{"role": "user", "content": NOTE}]
        parsed = client.messages.parse(messages=note, output_format=Tide, **options)
        assert parsed.parsed_output == EXPECTED


def test_the_openai_agents_sdk(server):
    import agents
    import openai

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
            agent = agents.Agent(
                name="Harbour",
                model=agents.OpenAIResponsesModel(MODEL, client),
                model_settings=agents.ModelSettings(temperature=0, max_tokens=LIMIT),
                tools=[agents.function_tool(get_high_tide)],
                output_type=Tide,
            )
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result.final_output

    assert asyncio.run(run()) == EXPECTED


def test_langchain(server):
    from langchain.agents import create_agent
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model=MODEL, base_url=f"{server.url}/v1", api_key="unused", temperature=0, max_tokens=LIMIT
    )
    messages = create_agent(model, [get_high_tide]).invoke({"messages": ASK})["messages"]
    assert TIME in messages[-1].content
    assert model.with_structured_output(Tide).invoke(NOTE) == EXPECTED
    with pytest.raises(ContextOverflowError):
        model.invoke(TOO_LONG)


def test_pydantic_ai(server):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="unused")
    agent = Agent(
        OpenAIChatModel(MODEL, provider=provider),
        tools=[get_high_tide],
        output_type=Tide,
        model_settings={"temperature": 0, "max_tokens": LIMIT},
    )
    assert asyncio.run(agent.run(QUESTION)).output == EXPECTED


def test_litellm(server):
    import litellm

    options = {"model": f"openai/{MODEL}", "api_base": f"{server.url}/v1", "api_key": "unused"}
    options |= {"temperature": 0, "max_tokens": LIMIT}
    chunks = list(litellm.completion(messages=ASK, tools=CHAT_TOOLS, stream=True, **options))
    message = litellm.stream_chunk_builder(chunks).choices[0].message
    (call,) = message.tool_calls
    result = get_high_tide(**json.loads(call.function.arguments))
    history = [*ASK, message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    reply = litellm.completion(messages=history, tools=CHAT_TOOLS, **options)
    assert TIME in reply.choices[0].message.content

    note = [{"role": "user", "content": NOTE}]
    reply = litellm.completion(messages=note, response_format=Tide, **options)
    assert Tide.model_validate_json(reply.choices[0].message.content) == EXPECTED
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(messages=[{"role": "user", "content": TOO_LONG}], **options)


def test_the_example_agent_answers_alike_each_time(server):
    command = [sys.executable, ROOT / "examples/python/agent.py", f"{server.url}/v1", QUESTION]
    first, second = (subprocess.check_output(command, text=True, timeout=DEADLINE) for _ in "12")
    assert Tide.model_validate_json(first.splitlines()[-1]) == EXPECTED
    assert first.count("digest") == 2
    assert first == second
