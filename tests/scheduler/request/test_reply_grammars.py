"""Tool choice and constraints in every format: what their grammars admit, and what they force.

Each model's stand-in passes its requests on to one real worker, whose weights are random.
"""

import json

import grpc
import jsonschema
import pytest
from support.checkpoints import TOKENIZER_SIZE, TURN_END, write_checkpoint
from support.protos import worker as pb
from support.reply_formats import FORMATS, tool
from support.rpc_errors import fails_with
from support.scripted_models import Model, parts_of, serve_models, write_files
from support.worker_peer import Peer

MARKS = sorted({mark for form in FORMATS.values() for mark in form.marks})
WORD = {"type": "string", "maxLength": 6}
PROPERTIES = {
    "vessel": WORD,
    "nights": {"type": "integer", "minimum": 1, "maximum": 30},
    "berth": {"enum": ["1", "2", None]},
    "hulls": {"type": "array", "maxItems": 2, "items": {"$ref": "#/$defs/Hull"}},
}
HULL = {
    "type": "object",
    "properties": {"ice": {"type": "boolean"}, "name": WORD},
    "required": ["ice"],
    "additionalProperties": False,
}
CLOSED = {"additionalProperties": False}
STRICT = [
    tool("book", PROPERTIES, strict=True, **CLOSED, **{"$defs": {"Hull": HULL}}),
    tool("arrivals", strict=True, **CLOSED),
]
SCHEMAS = {each["function"]["name"]: each["function"]["parameters"] for each in STRICT}
LOOSE = [tool("book", {"vessel": {"not": {"type": "null"}}}), tool("arrivals")]
BOOK = ("book", {"vessel": "Tern", "nights": 2, "berth": "1", "hulls": [{"ice": True}]})
ARRIVALS = ("arrivals", {})
THOUGHT = "No berth <yet>."
JSON = {"json_schema": json.dumps(HULL)}


@pytest.fixture(scope="module")
def real(launch_for_module, tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("m"), vocab_size=TOKENIZER_SIZE + len(MARKS))
    write_files(folder, "", MARKS)
    return Peer(launch_for_module.worker(folder, "--threads=1"))


@pytest.fixture(scope="module")
def models(launch_for_module, stand_in_for_module, tmp_path_factory, real):
    def pass_on(request, context):
        request.ClearField("fingerprint")
        del request.prompt[:-4]  # No other part of it matters, and it takes time.
        return real.start(request)

    made = {}
    for name, form in FORMATS.items():
        folder = tmp_path_factory.mktemp("m")
        made[name] = Model(name, stand_in_for_module, folder, form.template, MARKS)
        made[name].worker._generate = pass_on
    return serve_models(launch_for_module, made, STRICT)


def eager_to_end(model, seed):
    bias = {model.tokenizer.token_to_id(TURN_END): 100}
    return {"sampling": {"seed": seed, "logit_bias": bias}, "max_tokens": 600}


def admits(real, model, text):
    """Whether the grammar of the model's last request lets a reply end after `text`."""
    *said, end = model.tokenizer.encode(text + TURN_END).ids
    resumed = pb.WorkerGenerateRequest(
        prompt=[3],
        generated=said,
        grammar=model.worker.requests[-1].grammar,
        stop_token_ids=[end],
        max_tokens=len(said) + 1,
        sampling={"top_p": 1, "repetition_penalty": 1, "logit_bias": {end: 100}},
    )
    assert resumed.grammar
    try:
        return real.generate(resumed).ids == [end]
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        return False


def says(name, **turn):
    """Where a template has a choice of spellings, the grammar has the one that models write."""
    text = FORMATS[name].says(**turn).replace("[TOOL_CALLS] [", "[TOOL_CALLS][")
    text = text.replace(', "id": "Hb7Kq2Wx4"', "")
    for called in SCHEMAS:
        recipient = f" to=functions.{called}"
        text = text.replace(
            f"{recipient}<|channel|>commentary", f"<|channel|>commentary{recipient}"
        )
    return text


@pytest.mark.parametrize("name", FORMATS)
def test_a_grammar_admits_what_the_request_allows_and_no_more(real, models, name):
    several = name != "gpt-oss"
    two = says(name, calls=[BOOK, ARRIVALS])
    if FORMATS[name].one_call:
        two = "; ".join(says(name, calls=[call]) for call in (BOOK, ARRIVALS))
    replies = {
        "book": says(name, reasoning=THOUGHT, calls=[BOOK]),
        "arrivals": says(name, calls=[ARRIVALS]),
        "two": two,
        "bad": says(name, calls=[("book", BOOK[1] | {"nights": 31})]),
        "prose": says(name, reasoning=THOUGHT, content="Later."),
        "json": says(name, content='{"ice": true}'),
    }
    is_json_prose = name != "llama"
    for request, admitted in (
        ({}, {"book", "arrivals", "prose", several and "two", is_json_prose and "json"}),
        ({"chat": {"tool_choice": "required"}}, {"book", "arrivals", several and "two"}),
        ({"chat": {"tool_choice": "book"}}, {"book"}),
        ({"constraint": JSON, "chat": {"allowed_tools": ["arrivals"]}}, {"arrivals", "json"}),
        (
            {"tools": LOOSE, "chat": {"parallel_tool_calls": False}},
            {"book", "arrivals", "bad", "prose", is_json_prose and "json"},
        ),
    ):
        models[name].ask(**request, max_tokens=1)
        got = {key for key, text in replies.items() if admits(real, models[name], text)}
        assert got == admitted - {False}, request


@pytest.mark.parametrize("name", FORMATS)
def test_a_forced_call_is_read_back_and_fits_its_schema(models, name):
    model = models[name]
    for seed in range(3):
        request = eager_to_end(model, seed) | {"thinking_token_budget": 4}
        reply = model.ask(chat={"tool_choice": "book"}, **request)
        parts = parts_of(reply)
        ((called, arguments),) = parts["calls"]
        assert (called, parts["content"], reply.finish.reason) == ("book", "", "tool_calls")
        jsonschema.validate(arguments, SCHEMAS["book"])


@pytest.mark.parametrize("name", ["hermes", "mistral", "gemma", "gpt-oss"])
def test_thinking_is_free_until_its_budget_and_the_answer_is_bound(models, name):
    model = models[name]
    opening = model.tokenizer.encode(FORMATS[name].thinking[0]).ids
    bias = {opening[0]: 100, model.tokenizer.encode("a").ids[0]: 50}
    reply = model.ask(
        tools=[],
        constraint={"choices": ["north", "south"]},
        thinking_token_budget=9,
        sampling={"temperature": 0, "logit_bias": bias},
    )
    assert (parts_of(reply)["reasoning"], reply.finish.reasoning_tokens) == ("a" * 9, 9)
    assert reply.text in ("north", "south")


@pytest.mark.parametrize("constraint", [{"choices": [" yes", " no"]}, {"regex": " (yes|no)"}])
@pytest.mark.parametrize("name", ["hermes", "gpt-oss"])
def test_an_answer_keeps_its_leading_space_after_thinking(models, name, constraint):
    model = models[name]
    opening = model.tokenizer.encode(FORMATS[name].thinking[0]).ids
    bias = {opening[0]: 100, model.tokenizer.encode("a").ids[0]: 50}
    reply = model.ask(
        tools=[],
        constraint=constraint,
        thinking_token_budget=2,
        sampling={"temperature": 0, "logit_bias": bias},
    )
    assert parts_of(reply)["reasoning"] == "aa"
    assert reply.text in (" yes", " no")


@pytest.mark.parametrize("name", ["qwen-xml", "glm"])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"enum": ["1", 2, "x"]}, [2, "x"], ["1"]),
        ({"anyOf": [WORD, {"type": "integer", "minimum": 10}]}, [10, "5 m", "007"], ["5", " 5 "]),
        ({"anyOf": [WORD, HULL]}, [{"ice": True}, "{", "[]"], ["{}"]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, [None, "5", "null", "x"], []),
    ],
)
def test_a_raw_string_cannot_be_read_back_as_an_invalid_value(
    real, models, name, schema, good, bad
):
    models[name].ask(
        tools=[tool("book", {"v": schema}, strict=True)], chat={"tool_choice": "book"}, max_tokens=1
    )
    for value in good + bad:
        text = says(name, calls=[("book", {"v": value})])
        assert admits(real, models[name], text) == (value in good), text


def test_a_constraint_binds_a_prompt_of_text_or_ids(models):
    generate = models["hermes"].grpc.generate
    for prompt in ({"text": "a"}, {"tokens": {"ids": [5]}}):
        for constraint in ({"regex": " x{3}"}, {"grammar": 'root ::= " " "xxx"'}):
            assert generate(model="hermes", **prompt, constraint=constraint).text == " xxx"


def test_what_cannot_be_enforced_is_refused_unless_it_was_not_asked_for(models):
    model, forced = models["glm"], {"tool_choice": "book"}
    unique = {"list": {"type": "array", "uniqueItems": True}}
    with fails_with("INVALID_ARGUMENT", "tools[0].function.parameters", "uniqueItems"):
        model.ask(tools=[tool("book", unique, strict=True)])
    assert model.ask(tools=[tool("book", unique)], chat=forced, max_tokens=1).token_ids
    with fails_with("INVALID_ARGUMENT", "tools[0].function.name"):
        model.ask(tools=[tool("two words")], chat={"tool_choice": "required"})
    for field, text in (("json_schema", "{"), ("regex", "("), ("grammar", "a ::=")):
        with fails_with("INVALID_ARGUMENT", f"constraint.{field}"):
            model.ask(constraint={field: text})
