"""The official `openai` client, unmodified, against the real model."""

import json

import openai
import pytest
from support.checkpoints import CHAT_TEMPLATE
from support.http_client import openai_client

QUESTION = {"role": "user", "content": "What is the capital of France?"}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]


@pytest.fixture(scope="module")
def service(launch_for_module, real_model):
    return launch_for_module.serve(real_model)


@pytest.fixture(scope="module")
def client(service):
    with openai_client(service) as client:
        yield client


@pytest.fixture(scope="module")
def ask(client):
    return asker(client)


def asker(client):
    (model,) = client.models.list()
    defaults = {"model": model.id, "temperature": 0, "max_completion_tokens": 40}
    return lambda *messages, **options: client.chat.completions.create(
        messages=messages, **defaults | options
    )


def test_a_second_turn_is_warm_and_equals_a_cold_one(ask):
    brief = {"role": "developer", "content": "You are a geographer. Answer briefly. " * 8}
    first = ask(brief, QUESTION)
    assert "Paris" in first.choices[0].message.content
    history = [
        brief,
        QUESTION,
        first.choices[0].message,
        {"role": "user", "content": "And of Italy?"},
    ]
    warm, cold = ask(*history), ask(*history, extra_body={"bypass_cache": True})
    assert "Rome" in warm.choices[0].message.content
    assert warm.usage.prompt_tokens_details.cached_tokens >= 64
    assert cold.usage.prompt_tokens_details.cached_tokens == 0
    assert warm.reprise["digest"] == cold.reprise["digest"]


def test_unary_streamed_and_grpc_replies_are_one_answer(ask, service):
    sampling = {"temperature": 0.8, "top_p": 0.9, "seed": 7}
    options = sampling | {"max_completion_tokens": 16, "logprobs": True}
    whole = ask(QUESTION, **options)
    chunks = list(ask(QUESTION, **options, stream=True))
    over_grpc = service.client().generate(
        chat={"messages": [QUESTION]}, sampling=sampling, max_tokens=16, logprobs=True
    )
    assert whole.reprise["digest"] == chunks[-1].reprise["digest"] == over_grpc.digest
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert whole.choices[0].message.content == streamed == over_grpc.text
    assert [token.logprob for token in whole.choices[0].logprobs.content] == [
        token.logprob for delta in over_grpc.deltas for token in delta.logprobs
    ]


def test_each_choice_is_the_grpc_reply_of_its_index(ask, service):
    sampling = {"temperature": 1.5, "seed": 7}
    choices = ask(QUESTION, **sampling, n=3, max_completion_tokens=8).choices
    digests = [choice.reprise["digest"] for choice in choices]
    request = {"chat": {"messages": [QUESTION]}, "sampling": sampling, "max_tokens": 8}
    assert digests == [
        service.client().generate(**request, choice_index=i).digest for i in range(3)
    ]
    assert len(set(digests)) == 3


def test_tools_are_refused_since_this_models_template_prints_none(ask):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(QUESTION, tools=TOOLS)
    assert refusal.value.param == "tools"


def test_with_a_template_that_prints_tools_it_calls_one_and_reads_the_result(
    launch, real_model, tmp_path
):
    for path in real_model.iterdir():
        (tmp_path / path.name).symlink_to(path)
    listing = (
        "{% for tool in tools or [] %}"
        "<|im_start|>system\nYou can call {{ tool.function.name }}.<|im_end|>\n"
        "{% endfor %}"
    )
    # This model would copy a call that stood in its own turn.
    calls = (
        "{% for turn in messages %}{% for call in turn.tool_calls or [] %}"
        "<|im_start|>system\nYou have called {{ call.function.name }} "
        "({{ call.function.arguments.values() | join }}).<|im_end|>\n"
        "{% endfor %}{% endfor %}"
    )
    (tmp_path / "chat_template.jinja").write_text(listing + calls + CHAT_TEMPLATE)
    ask = asker(openai_client(launch.serve(tmp_path, "--reply-format=hermes")))
    # This model was not trained to call tools, so examples teach it.
    messages = []
    for city in ("Oslo", "Lima", "Cairo"):
        call = json.dumps({"name": "weather", "arguments": {"city": city}})
        messages.append({"role": "user", "content": f"Weather in {city}?"})
        messages.append({"role": "assistant", "content": f"<tool_call>{call}</tool_call>"})
    messages.append({"role": "user", "content": "Weather in Paris?"})

    choice = ask(*messages, tools=TOOLS).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    chunks = ask(*messages, tools=TOOLS, stream=True)
    (streamed,) = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert (streamed.id, streamed.function.arguments) == (call.id, call.function.arguments)

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is snowing in Paris."}
    assert "snow" in ask(messages[-1], choice.message, result).choices[0].message.content


def test_errors_become_the_clients_exceptions(ask):
    with pytest.raises(openai.NotFoundError, match="gpt-none"):
        ask(QUESTION, model="gpt-none")
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(QUESTION, modalities=["audio"], stream=True)
    assert refusal.value.param == "modalities"
    with pytest.raises(openai.BadRequestError) as refusal:
        ask({"role": "user", "content": "word " * 9000})
    assert refusal.value.code == "context_length_exceeded"
