"""Reasoning and tool calls in every format: found from the template, read, and sent back."""

import json
import threading

import pytest
from support.checkpoints import CHAT_TEMPLATE
from support.client import Reply
from support.http_client import CHAT, fetch
from support.programs import DEADLINE, run
from support.public_data import DATA
from support.reply_formats import FORMATS, tool
from support.rpc_errors import fails_with
from support.scripted_models import Model, calls_of, parts_of, serve_models
from support.scripted_service import HI, ScriptedService, refused_field

STRING, INTEGER, BOOLEAN, NULL = ({"type": t} for t in ("string", "integer", "boolean", "null"))
HULL = {"type": "object", "properties": {"draught": {"type": "number"}, "ice": BOOLEAN}}
TOOLS = [
    tool("book", {"vessel": STRING, "nights": INTEGER}),
    tool("list-arrivals"),
    tool("post", {"text": STRING, "days": INTEGER}),
    tool("file", dict.fromkeys("abcd", STRING)),
    tool(
        "plan",
        {
            "stops": {"anyOf": [{"type": "array", "items": STRING}, NULL]},
            "crew": {"oneOf": [INTEGER, NULL]},
            "pennant": {"$ref": "#/$defs/Word"},
            "urgent": BOOLEAN,
            "hulls": {"type": "array", "items": {"$ref": "#/$defs/Hull"}},
        },
        **{"$defs": {"Hull": HULL, "Word": {"type": ["string", "null"]}}},
    ),
]
BOOK = ("book", {"vessel": "Grey Petrel", "nights": 12})
ARRIVALS = ("list-arrivals", {})
THOUGHT = "The ketch has no berth."
LONG_TEXT = "The slipway is shut until the ebb, and all boats must use the north quay. " * 3


def post(text):
    return {"calls": [("post", {"text": text, "days": 3})]}


TURNS = {
    "a call": {"calls": [BOOK]},
    "two calls": {"calls": [BOOK, ARRIVALS]},
    "text": {"content": "Give her the inner berth."},
    "text and a call": {"content": "I will book her in.", "calls": [BOOK]},
    "reasoning and a call": {"reasoning": THOUGHT, "calls": [BOOK]},
    "reasoning and text": {"reasoning": THOUGHT, "content": "The inner berth."},
    "all three": {"reasoning": THOUGHT, "content": "I will.", "calls": [BOOK]},
    "no arguments": {"calls": [ARRIVALS]},
    "marks in prose": {"reasoning": "What is <tool_call>?", "content": "A <tool_call> or [ARGS]."},
    "json that is no call": {"content": '{"name": "Grey Petrel", "length": 18} is all.'},
    "marks in a string": post('A </arg_value> or </parameter> or "</tool_call>" or } is good.'),
    "escapes in a string": post('Hail "Pilot", days:9} is wrong\nSee N:\\tides'),
    "space in a string": post("    Slipway shut\n\n\tuntil the ebb  \n"),
    "other scripts": post("Sjöfågeln 海燕 ⚓🦭" * 4),
    "an empty string": post(""),
    "strings like other types": {
        "calls": [("file", {"a": "40_117", "b": "2.50", "c": "true", "d": '{"wet": 1}'})]
    },
    "types from the whole schema": {
        "calls": [
            (
                "plan",
                {
                    "stops": ["Skerry", "Long Sand"],
                    "crew": None,
                    "pennant": "208",
                    "urgent": True,
                    "hulls": [{"draught": 3.5, "ice": False}] * 4,
                },
            )
        ]
    },
}


def as_text(parts):
    """Python takes 1 for 1.0 and for true."""
    return json.dumps({"reasoning": "", "content": "", "calls": []} | parts)


@pytest.fixture(scope="module")
def models(launch_for_module, stand_in_for_module, tmp_path_factory):
    """Their marks are special tokens, which a parser must be shown."""
    made = {
        name: Model(name, stand_in_for_module, tmp_path_factory.mktemp("m"), f.template, f.marks)
        for name, f in FORMATS.items()
    }
    return serve_models(launch_for_module, made, TOOLS)


@pytest.mark.parametrize("name", FORMATS)
def test_every_kind_of_turn_is_read_and_can_be_sent_back(models, name):
    model, form = models[name], FORMATS[name]
    for kind, turn in TURNS.items():
        calls = turn.get("calls", [])
        if (form.one_call and len(calls) > 1) or (
            calls and "content" in turn and not form.text_before_calls
        ):
            continue
        model.say(form.says(**turn))
        reply = model.ask()
        assert as_text(parts_of(reply)) == as_text(turn), kind
        assert reply.finish.reason == ("tool_calls" if calls else "stop")
        assert len({call["id"] for call in calls_of(reply)}) == len(calls)
        prompt = model.send_back(reply)
        assert turn.get("reasoning", "") in prompt
        assert all(prompt.count(called) > 1 for called, _ in calls), kind


@pytest.mark.parametrize("name", FORMATS)
def test_a_long_call_streams_and_a_cut_one_never_looks_whole(models, monkeypatch, name):
    model, form = models[name], FORMATS[name]
    length = model.say(form.says(**post(LONG_TEXT)))
    seen = threading.Event()
    monkeypatch.setattr(model, "halfway", lambda: seen.wait(DEADLINE))
    stream = model.grpc.stream(model=name, chat={"messages": HI, "tools": map(json.dumps, TOOLS)})
    start, half = next(stream), next(stream)
    assert LONG_TEXT[:60] in half.delta.tool_calls[0].arguments
    seen.set()
    (whole,) = calls_of(Reply.collect([start, half, *stream]))
    assert json.loads(whole["arguments"])["text"] == LONG_TEXT

    reply = model.ask(max_tokens=length - 60)
    (cut,) = calls_of(reply)
    assert (reply.finish.reason, cut["id"]) == ("length", whole["id"])
    assert whole["arguments"].startswith(cut["arguments"])
    with pytest.raises(json.JSONDecodeError):
        json.loads(cut["arguments"])
    assert LONG_TEXT[:60] in model.send_back(reply)


@pytest.mark.parametrize("name", [name for name in FORMATS if not FORMATS[name].one_call])
def test_a_short_call_that_is_cut_comes_as_text(models, name):
    text = FORMATS[name].says(calls=[ARRIVALS, BOOK])
    reply = models[name].ask(max_tokens=models[name].say(text[: text.index("Petrel")]))
    assert (parts_of(reply)["calls"], reply.text[-5:]) == ([ARRIVALS], "Grey ")


def test_calls_go_back_one_to_a_turn_where_the_template_takes_no_more(models):
    says = FORMATS["llama"].says
    models["llama"].say(says(calls=[BOOK]) + "; " + says(calls=[ARRIVALS]))
    reply = models["llama"].ask()
    assert parts_of(reply)["calls"] == [BOOK, ARRIVALS]
    prompt = models["llama"].send_back(reply)
    order = [says(calls=[BOOK]), "Done 0.", says(calls=[ARRIVALS]), "Done 1."]
    assert sorted(order, key=prompt.index) == order


def test_kimis_ids_count_the_conversations_calls(models):
    models["kimi"].say(FORMATS["kimi"].says(calls=[BOOK]))
    (first,) = calls_of(models["kimi"].ask())
    (second,) = calls_of(models["kimi"].ask([*HI, {"role": "assistant", "tool_calls": [first]}]))
    assert (first["id"], second["id"]) == ("functions.book:0", "functions.book:1")


def test_stop_strings_see_no_header(models):
    models["gpt-oss"].say(FORMATS["gpt-oss"].says(THOUGHT, "The final berth"))
    assert models["gpt-oss"].ask(stop=["assistant", "final"]).text == "The "


UNKNOWN = (
    "{{ tools }}{% for turn in messages %}{{ turn.content }}{% for call in turn.tool_calls %}"
    "<do>{{ call.function | tojson }}</do>{% endfor %}{% endfor %}"
)


def test_tools_are_refused_until_an_unknown_format_is_named(launch, stand_in, tmp_path):
    service = ScriptedService(launch, stand_in, tmp_path, UNKNOWN)
    answer = service.chat(tools=TOOLS)
    assert (refused_field(answer), "--reply-format" in answer.text) == ("tools", True)
    assert service.chat().status == 200

    service.say(FORMATS["gemma"].says(THOUGHT, calls=[BOOK]))
    chat = {"messages": HI, "tools": map(json.dumps, TOOLS)}
    client = launch.scheduler([service.worker], "--reply-format=gemma").client()
    turn = {"reasoning": THOUGHT, "content": "", "calls": [BOOK]}
    assert parts_of(client.generate(chat=chat)) == turn

    client = launch.scheduler([service.worker], "--reply-format=none").client()
    with fails_with("INVALID_ARGUMENT", "--reply-format"):
        client.generate(chat={"messages": HI, "tools": [json.dumps(TOOLS[0])]})
    result = run("reprise-scheduler", "--worker-addresses=127.0.0.1:1", "--reply-format=Gemma")
    assert result.returncode != 0
    assert all(name in result.stderr for name in FORMATS)


def test_a_template_that_prints_no_calls_is_taken_at_its_word(launch, stand_in, tmp_path):
    template = "{{ 'Write <|tool_call|> and a list. ' ~ tools if tools }}" + CHAT_TEMPLATE
    model = Model("tiny", stand_in, tmp_path, template, ["<|tool_call|>"])
    serve_models(launch, {"tiny": model}, TOOLS)
    said = FORMATS["granite"].says(calls=[ARRIVALS, ARRIVALS])
    model.say(said)
    reply = model.ask()
    assert parts_of(reply)["calls"] == [ARRIVALS, ARRIVALS]
    assert said in model.send_back(reply)
    mark = model.tokenizer.token_to_id("<|tool_call|>")
    assert list(model.worker.requests[-1].prompt).count(mark) == 2


def test_a_template_may_take_its_tools_from_the_system_message(launch, stand_in, tmp_path):
    template = (
        "{% for turn in messages %}({{ turn.role }}){{ turn.content }}"
        "{{ '<|tool|>' + turn.tools + '<|/tool|>' if turn.tools }}{% endfor %}"
    )
    model = Model("tiny", stand_in, tmp_path, template)
    serve_models(launch, {"tiny": model}, TOOLS[:1])
    model.say(FORMATS["phi"].says(calls=[BOOK]))
    listed = f"<|tool|>{json.dumps([TOOLS[0]['function']], separators=',:')}<|/tool|>"
    for system, content in (([], ""), ([{"role": "system", "content": "Be brief."}], "Be brief.")):
        assert parts_of(model.ask([*system, *HI])) == {
            "reasoning": "",
            "content": "",
            "calls": [BOOK],
        }
        prompt = model.tokenizer.decode(list(model.worker.requests[-1].prompt))
        assert prompt == f"(system){content}{listed}(user)Hi"


@pytest.mark.skipif(not DATA.exists(), reason="the models' own templates are absent")
def test_replies_to_the_models_own_templates(launch, stand_in, tmp_path):
    suite = json.loads((DATA / "reply_cases.json").read_text())
    models = {}
    for name, marks in suite["marks"].items():
        template = (DATA / "chat_templates" / name).read_text()
        special, added = marks.get("special", []), marks.get("added", [])
        special += [marks["bos"]] if "bos" in marks else []
        models[name] = Model(
            name, stand_in, tmp_path / name, template, special, added, marks["eos"]
        )
        settings = {"eos_token": marks["eos"][0], "bos_token": marks.get("bos")}
        models[name].worker.files["tokenizer_config.json"] = json.dumps(settings).encode()
    serve_models(launch, models)

    for case in suite["cases"]:
        model = models[case["template"]]
        tools = [
            {"type": "function", "function": {"name": name} | suite["tools"][name]}
            for name in case.get("tools", [])
        ]
        length = model.say(case["says"])
        body = {"model": model.name, "messages": HI, "tools": tools} | case.get("request", {})
        if case.get("may_refuse"):
            assert refused_field(fetch(model.server, CHAT, body)) == "tools"
            continue
        request = {"tools": tools, "arguments": body.get("chat_template_kwargs")}
        reply = model.ask(**request, max_tokens=length + (not case.get("cut")))
        parts = parts_of(reply)
        parts["tool_calls"] = [{"name": n, "arguments": a} for n, a in parts.pop("calls")]
        wanted = {"reasoning": "", "content": "", "tool_calls": []} | case["expect"]
        for field, value in wanted.items():
            texts = {json.dumps(each, sort_keys=True) for each in (value, parts[field])}
            assert value is None or len(texts) == 1, case["name"]
        model.send_back(reply, **request)
