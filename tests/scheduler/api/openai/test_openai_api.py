"""What the OpenAI routes read and write, with a stand-in worker that says what it is told to."""

import json
import shutil

import openai
import pytest
from support.agent_turns import what_is_asked
from support.client import chat
from support.http_client import CHAT, COMPLETIONS, fetch, openai_client
from support.stand_in_worker import CHUNK
from tokenizers import Tokenizer

# The client deprecates the completions route, which is under test.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

END_OF_TURN = 2
HELLO = [{"role": "user", "content": "Hello! Tell me a short story about a river and a bridge."}]
STORY = "The keeper lit the lamp 😀"


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module):
    worker = stand_in_for_module(model="org/tiny")
    return worker, launch_for_module.scheduler([worker])


@pytest.fixture(scope="module")
def say(tiny_model):
    """The ids of a reply that says `text` and ends."""
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    return lambda text: [*tokenizer.encode(text).ids, END_OF_TURN]


@pytest.fixture
def worker(service, say):
    service[0].script = say(STORY)
    return service[0]


@pytest.fixture
def server(service, worker):
    return service[1]


@pytest.fixture
def client(server):
    with openai_client(server) as client:
        yield client


def test_a_chat_has_openais_shape_and_our_extension(client, worker):
    ask = {"model": "org/tiny", "messages": HELLO, "seed": 2**63 + 1}
    client.chat.completions.create(**ask)
    reply = client.chat.completions.create(**ask)
    type(reply).model_validate(reply.to_dict())
    assert (reply.object, reply.model, reply.system_fingerprint) == (
        "chat.completion",
        "org/tiny",
        "f1",
    )
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", STORY)
    assert choice.finish_reason == "stop"
    prompt = len(worker.requests[-1].prompt)
    assert reply.usage.to_dict() == {
        "prompt_tokens": prompt,
        "completion_tokens": len(worker.script),
        "total_tokens": prompt + len(worker.script),
        "prompt_tokens_details": {"cached_tokens": (prompt - 1) // CHUNK * CHUNK},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    assert reply.reprise | {"digest": ""} == {
        "digest": "",
        "worker": worker.address,
        "seed": 2**63 + 1,
        "token_ids": worker.script,
    }


def test_a_stream_adds_up_to_the_unary_reply(server):
    ask = {"messages": HELLO, "seed": 1, "bypass_cache": True, "top_logprobs": 2}
    whole = fetch(server, CHAT, ask).json
    answer = fetch(server, CHAT, ask | {"stream": True, "stream_options": {"include_usage": True}})
    assert answer.headers["content-type"].startswith("text/event-stream")
    *chunks, usage, done = answer.events
    choices = [chunk["choices"][0] for chunk in chunks]
    assert choices[0]["delta"] == {"role": "assistant", "content": ""}
    assert "".join(choice["delta"].get("content", "") for choice in choices) == STORY
    logprobs = [entry for c in choices if c["logprobs"] for entry in c["logprobs"]["content"]]
    assert logprobs == whole["choices"][0]["logprobs"]["content"]
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(chunks) - 1) + ["stop"]
    assert chunks[-1]["reprise"] == whole["reprise"]
    assert (usage["choices"], usage["usage"], done) == ([], whole["usage"], "[DONE]")
    assert {chunk["id"] for chunk in chunks} == {"chatcmpl-" + answer.headers["x-request-id"]}
    plain = fetch(server, CHAT, ask | {"stream": True}).events[:-1]
    assert all(chunk["choices"] and "usage" not in chunk for chunk in plain)


def test_every_option_reaches_the_worker_as_it_does_over_grpc(server, worker):
    sampling = {"temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 3}
    sampling |= {"repetition_penalty": 1.1, "presence_penalty": 1, "frequency_penalty": -1}
    sampling |= {"logit_bias": {7: -2.5}}
    options = {"conversation_id": "c", "fingerprint": "f1", "cache_salt": "s", "priority": -4}
    options |= {"ignore_eos": True, "stop_token_ids": [9], "logprobs": True, "top_logprobs": 3}
    over_grpc = server.client().generate(
        chat=chat("Hi"), sampling=sampling, max_tokens=4, **options
    )
    body = {"messages": [{"role": "user", "content": "Hi"}], "prompt_cache_key": "k"}
    body |= {"max_tokens": 1, "max_completion_tokens": 4} | sampling | options
    assert fetch(server, CHAT, body).json["reprise"]["digest"] == over_grpc.digest
    first, second = map(what_is_asked, worker.requests[-2:])
    assert first == second


def test_spelling_does_not_change_a_request(server, worker):
    clean = {"messages": [{"role": "system", "content": "ab"}], "seed": 1, "bypass_cache": True}
    parts = [{"text": "a", "type": "text"}, {"type": "text", "text": "b"}]
    nulls = ["model", "n", "stop", "temperature", "max_tokens", "tools", "stream", "never_heard_of"]
    neutral = {"user": "u", "store": False, "response_format": {"type": "text"}, "best_of": 1}
    bodies = [
        clean,
        clean | dict.fromkeys(nulls) | neutral,
        clean | {"messages": [{"content": parts, "role": "developer", "name": None}]},
        ("\ufeff" + json.dumps(clean, indent=1, sort_keys=True).replace("\n", "\r\n")).encode(),
    ]
    for body in bodies:
        assert fetch(server, CHAT, body).status == 200
    seen = [what_is_asked(request) for request in worker.requests[-len(bodies) :]]
    assert seen == [seen[0]] * len(bodies)


@pytest.mark.parametrize("stream", [False, True])
def test_choices_share_one_drawn_seed(server, worker, stream):
    answer = fetch(server, CHAT, {"messages": HELLO, "n": 3, "stream": stream, "max_tokens": 2})
    replies = answer.events[:-1] if stream else [answer.json]
    ends = [choice for reply in replies for choice in reply["choices"] if choice["finish_reason"]]
    assert sorted(choice["index"] for choice in ends) == [0, 1, 2]
    (seed,) = {choice["reprise"]["seed"] for choice in ends}
    sent = sorted((r.sampling.seed, r.sampling.choice_index) for r in worker.requests[-3:])
    assert sent == [(seed, 0), (seed, 1), (seed, 2)]
    assert stream or answer.json["usage"]["completion_tokens"] == 6


def test_completions_take_text_or_ids(client, worker, say):
    reply = client.completions.create(model="org/tiny", prompt="Hi<|im_end|>", stop=" lamp")
    assert list(worker.requests[-1].prompt) == say("Hi")
    assert worker.requests[-1].max_tokens == 16
    assert (reply.object, reply.choices[0].text) == ("text_completion", "The keeper lit the")
    chunks = client.completions.create(model="org/tiny", prompt=[5, 6], max_tokens=99, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == STORY
    assert list(worker.requests[-1].prompt) == [5, 6]


def test_log_probabilities_keep_the_bytes_of_split_characters(client, worker, say):
    worker.script = say("é!")
    reply = client.chat.completions.create(
        model="org/tiny", messages=HELLO, logprobs=True, top_logprobs=2
    )
    first, second, *_ = reply.choices[0].logprobs.content
    assert (first.token, first.logprob, bytes(first.bytes + second.bytes)) == (
        "\ufffd",
        -0.5,
        "é".encode(),
    )
    assert [top.logprob for top in first.top_logprobs] == [-1.0, -2.0]
    logprobs = (
        client.completions.create(model="org/tiny", prompt="a", logprobs=1).choices[0].logprobs
    )
    assert logprobs.to_dict() == {
        "tokens": ["bytes:\\xc3", "bytes:\\xa9", "!", "<|im_end|>"],
        "token_logprobs": [-0.5] * 4,
        "top_logprobs": [{"<|endoftext|>": -1.0, token: -0.5} for token in logprobs.tokens],
        "text_offset": [0, 1, 1, 2],
    }


def test_models_are_listed_and_retrieved(client):
    (model,) = client.models.list()
    assert (model.id, model.reprise) == ("org/tiny", {"max_context": 4096, "fingerprints": ["f1"]})
    assert (model.root, model.max_model_len) == ("org/tiny", 4096)
    assert client.models.retrieve("org/tiny") == model
    with pytest.raises(openai.NotFoundError, match="other"):
        client.models.retrieve("other")


TOOLS = [
    {
        "type": "function",
        "function": {"name": "f", "parameters": {"properties": {"zip": {"type": "string"}}}},
    }
]


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": "hot"},
        {"temperature": -1},
        {"top_p": 1e99},
        {"seed": 1.5},
        {"n": 0},
        {"n": 129},
        {"max_completion_tokens": 0},
        {"stop": [1]},
        {"stop_token_ids": [-1]},
        {"logit_bias": {"x": 1}},
        {"logit_bias": {"99999": 1}},
        {"stream": "yes"},
        {"messages": []},
        {"response_format": {"type": "yaml"}},
        {"tool_choice": "any"},
        {"parallel_tool_calls": "no"},
        {"tools": TOOLS},  # This model's template prints none.
        {"echo": True},
        {"temprature": 0},
    ],
    ids=str,
)
def test_a_bad_or_unsupported_option_is_refused_by_name(server, worker, change):
    requests = len(worker.requests)
    answer = fetch(server, CHAT, {"messages": HELLO, "stream": True} | change)
    assert (answer.status, answer.error["type"]) == (400, "invalid_request_error")
    assert answer.error["param"].startswith(next(iter(change)))
    assert len(worker.requests) == requests


def test_other_errors_have_their_statuses(server):
    cases = [
        (CHAT, b"{", 400, "invalid_value"),
        (CHAT, b"[]", 400, "invalid_value"),
        (CHAT, b'{"messages": "\xff"}', 400, "invalid_value"),
        (CHAT, b"[" * 100_000, 400, "invalid_value"),
        (COMPLETIONS, {"prompt": [5] * 4096}, 400, "context_length_exceeded"),
        (COMPLETIONS, {"prompt": "a", "model": "other"}, 404, "model_not_found"),
        (COMPLETIONS, {"prompt": "a", "fingerprint": "f2"}, 412, "fingerprint_unavailable"),
        ("/v1/embeddings", {}, 404, "unknown_url"),
        (CHAT, None, 405, "method_not_allowed"),
    ]
    for path, body, status, code in cases:
        answer = fetch(server, path, body)
        assert (answer.status, answer.error["code"]) == (status, code)


def test_a_body_of_countless_small_values_is_refused(server):
    answer = fetch(server, CHAT, {"messages": HELLO, "metadata": [0] * 2**21})
    assert (answer.status, answer.error["message"]) == (400, "JSON has more than 2097152 values")


def test_what_looks_like_members_inside_a_string_is_not_counted(server):
    body = {"messages": HELLO, "max_tokens": 1, "metadata": ["\\", '":' * 1_100_000]}
    assert fetch(server, CHAT, body).status == 200


REPLIES = {
    "llama": ("", '{"name": "f", "parameters": {"zip": "123"}}'),
    "hermes": (
        "",
        "<think>\nHm.\n</think>\n\n"
        '<tool_call>\n{"name": "f", "arguments": {"zip": "123"}}\n</tool_call>',
    ),
    "glm": (
        "<think>",
        "Hm.</think><tool_call>f<arg_key>zip</arg_key><arg_value>123</arg_value></tool_call>",
    ),
}


@pytest.mark.parametrize("family", REPLIES)
def test_tool_calls_and_reasoning_come_over_both_protocols(
    launch, stand_in, tiny_model, tmp_path, say, family
):
    ending, text = REPLIES[family]
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ tools }}{{ messages }}" + ending)
    worker = stand_in(folder)
    worker.script = say(text)
    server = launch.scheduler([worker], "--warm-ahead=false", f"--reply-format={family}")
    client = openai_client(server)
    ask = {"model": "tiny", "messages": HELLO, "tools": TOOLS}
    reasoning = "" if family == "llama" else "Hm."

    whole = client.chat.completions.create(**ask).choices[0]
    with client.chat.completions.stream(**ask) as stream:
        streamed = stream.get_final_completion().choices[0]
    over_grpc = server.client().generate(chat={"messages": HELLO, "tools": map(json.dumps, TOOLS)})
    (call,) = [call for delta in over_grpc.deltas for call in delta.tool_calls]
    assert (call.name, json.loads(call.arguments)) == ("f", {"zip": "123"})
    assert "".join(delta.reasoning for delta in over_grpc.deltas) == reasoning
    assert (over_grpc.text, over_grpc.finish.reason) == ("", "tool_calls")
    for choice in (whole, streamed):
        (made,) = choice.message.tool_calls
        assert (made.id, made.function.name, made.function.arguments) == (
            call.id,
            "f",
            call.arguments,
        )
        assert getattr(choice.message, "reasoning_content", "") == reasoning
        assert choice.finish_reason == "tool_calls"
        assert not choice.message.content

    result = {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
    client.chat.completions.create(**ask | {"messages": [*HELLO, whole.message, result]})
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).decode(
        list(worker.requests[-1].prompt)
    )
    assert "'arguments': {'zip': '123'}" in prompt
    assert reasoning in prompt
