"""What reaches a chat template over either protocol: the date, numbers and the reasoning effort."""

import datetime
import json

import jinja2
import pytest
from support.checkpoints import CHAT_TEMPLATE
from support.http_client import CHAT, COMPLETIONS, fetch
from support.programs import wait_until
from support.rpc_errors import fails_with
from support.scripted_service import HI, ScriptedService, refused_field

DATED = "{{ date_string or strftime_now('%d %b %Y') }}" + CHAT_TEMPLATE


@pytest.fixture
def serve(launch, stand_in, tmp_path):
    return lambda *arguments: ScriptedService(launch, stand_in, tmp_path, *arguments)


def test_the_date_is_returned_and_gives_the_same_prompt_on_another_day(serve):
    first, later = (serve(DATED, f"--template-date={day}") for day in ("2031-02-03", "2031-02-04"))
    date = first.chat().json["reprise"]["template_date"]
    prompt = first.last_prompt
    assert (date, prompt[:11]) == ("2031-02-03", "03 Feb 2031")

    assert later.chat(template_date=date).json["reprise"]["template_date"] == date
    assert later.last_prompt == prompt
    assert (
        later.grpc.generate(chat={"messages": HI}, template_date=date).start.template_date == date
    )
    assert later.last_prompt == prompt
    tokenized = later.grpc.tokenize(chat={"messages": HI}, template_date=date)
    assert (tokenized.prompt, tokenized.template_date) == (prompt, date)

    assert later.grpc.generate(chat={"messages": HI}).start.template_date == "2031-02-04"


def test_the_date_is_returned_only_where_the_template_read_it(serve):
    service = serve(DATED)
    days = {datetime.datetime.now(datetime.UTC).date().isoformat()}
    opening, *_, last, _ = service.chat(stream=True).events
    choices = service.chat(n=3).json["choices"]
    days.add(datetime.datetime.now(datetime.UTC).date().isoformat())
    assert opening["reprise"]["template_date"] == last["reprise"]["template_date"] in days
    (date,) = {choice["reprise"]["template_date"] for choice in choices}
    assert date in days

    for answer in (
        service.chat(chat_template_kwargs={"date_string": "Today"}, template_date=date),
        fetch(service.server, COMPLETIONS, {"prompt": "a", "template_date": date}),
    ):
        assert "template_date" not in answer.json["reprise"]


def test_a_bad_date_is_refused_by_name(serve):
    service = serve(DATED)
    for date in ("2031-02-30", "2031-2-3", "31-02-03", "12031-02-03", "today", "é" * 10_000):
        answer = service.chat(template_date=date)
        assert (refused_field(answer), len(answer.text) < 400) == ("template_date", True)
        with fails_with("INVALID_ARGUMENT", "template_date"):
            service.grpc.generate(tokens={"ids": [5]}, template_date=date)
        with fails_with("INVALID_ARGUMENT", "template_date"):
            service.grpc.tokenize(chat={"messages": HI}, template_date=date)
    assert refused_field(service.chat(template_date=20310203)) == "template_date"


def test_warming_ahead_uses_the_requests_date(serve):
    service = serve(DATED, "--warm-ahead=true")
    service.say(*"The lighthouse keeper counted the ships that passed each night." * 2)
    service.chat(template_date="1999-12-31")
    wait_until(lambda: service.worker.requests[-1].warm_only, "a prefix is warmed")
    assert service.last_prompt.startswith("31 Dec 1999")


NUMBERS = (
    "{% set call = messages[-1].tool_calls[0].function.arguments if messages[1] is defined %}"
    "{{ tools[0].function.limit | tojson }} {{ note }} {{ call }} {{ [call.n] | tojson if call }}"
)
LONG_NUMBERS = ["89014103211118510720", "-9223372036854775809", "9" * 617, "1.000000000000000001"]


def prompts_with(service, number):
    """The prompts of a chat that has the JSON text `number` in every place that can hold one."""
    tool = f'{{"function": {{"name": "f", "limit": {number}}}}}'
    note, arguments = f'{{"note": {number}}}', f'{{"n": {number}}}'
    prompts = set()
    for given in (arguments, json.dumps(arguments)):
        made = f'{{"function": {{"name": "f", "arguments": {given}}}}}'
        messages = f'[{json.dumps(HI[0])}, {{"role": "assistant", "tool_calls": [{made}]}}]'
        body = f'{{"messages": {messages}, "tools": [{tool}], "chat_template_kwargs": {note}}}'
        answer = fetch(service.server, CHAT, body.encode())
        assert answer.status == 200, answer.text
        prompts.add(service.last_prompt)
    turn = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": arguments}]}
    chat = {"messages": [*HI, turn], "tools": [tool], "template_arguments": note}
    return prompts | {service.grpc.tokenize(chat=chat).prompt}


def test_numbers_reach_the_prompt_as_python_prints_them_unless_that_loses_digits(serve):
    service = serve(NUMBERS, "--reply-format=hermes")
    # The JSON library prints 1e23 with other digits, which stand for the same double.
    plain = ["1e2", "1.50", "-0", "-0.0", "1e23", "5e-324", "1e16", "18446744073709551615"]
    plain += ["0.30000000000000004", "1.7976931348623157e308", "0.00001", "1000000000000000.0"]
    for number in [*plain, *LONG_NUMBERS, "1e999"]:
        shown = json.dumps(json.loads(number)) if number in plain else number
        assert prompts_with(service, number) == {f"{shown} {shown} {{'n': {shown}}} [{shown}]"}


def test_a_long_integer_is_an_integer_to_a_template(serve):
    template = (
        "{{ n is integer }} {{ n is float }} {{ n is number }} {{ n == m }} {{ n == n }} "
        "{{ n == 0 }} {{ not n }} {{ n | string | length }} {{ small + 1 }} {{ small > 0 }}"
    )
    arguments = {"n": 10**50, "m": 10**50 + 1, "small": 2**64}
    chat = {"messages": HI, "template_arguments": json.dumps(arguments)}
    expected = jinja2.Template(template).render(arguments)
    assert serve(template).grpc.tokenize(chat=chat).prompt == expected


def test_an_option_with_more_digits_than_a_double_is_still_a_number(serve):
    service = serve()
    body = f'{{"messages": {json.dumps(HI)}, "temperature": 0.500000000000000000001}}'
    assert fetch(service.server, CHAT, body.encode()).status == 200
    assert service.worker.requests[-1].sampling.temperature == 0.5
    answer = fetch(service.server, CHAT, body.replace("0.5", '1e999, "seed": 0.').encode())
    assert answer.error["message"] == "temperature is 1e999, and must be a number"


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("llama", '{"name": "f", "parameters": {"n": %s}}'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"n": %s}}</tool_call>'),
        (
            "glm",
            "<tool_call>f<arg_key>n</arg_key><arg_value>%s</arg_value></tool_call>",
        ),
    ],
    ids=["llama", "hermes", "glm"],
)
def test_a_calls_numbers_go_out_and_come_back_in_the_models_digits(serve, name, call):
    service = serve(NUMBERS, f"--reply-format={name}")
    tools = [{"function": {"name": "f", "limit": 1}}]
    for number in LONG_NUMBERS:
        service.say(call % number)
        message = service.chat(tools=tools).json["choices"][0]["message"]
        deltas = [
            c["choices"][0]["delta"] for c in service.chat(tools=tools, stream=True).events[:-1]
        ]
        for parts in ([message], deltas):
            pieces = [piece["function"] for part in parts for piece in part.get("tool_calls", [])]
            assert "".join(piece["arguments"] for piece in pieces) == f'{{"n":{number}}}'
        service.chat(messages=[*HI, message], tools=tools, max_tokens=1)
        assert service.last_prompt.endswith(f"[{number}]")


def over_grpc(service, **arguments):
    chat = {"messages": HI, "template_arguments": json.dumps(arguments)}
    return service.grpc.generate(chat=chat)


@pytest.mark.parametrize(
    ("ending", "quiet"),
    [
        ("{{ '<think></think>' if enable_thinking is false }}", "<think></think>"),
        ("{{ '</think>' if thinking is false else '<think>' }}", "</think>"),
        ("{# <think> #}{{ '/no_think' if enable_thinking is false else '/think' }}", "/no_think"),
        ("{{ '</think>' if reasoning_effort == 'none' else '<think>' }}", "</think>"),
        ("A model that never thinks.", "A model that never thinks."),
    ],
)
def test_the_effort_none_turns_thinking_off(serve, ending, quiet):
    service = serve(ending)
    assert (service.chat(reasoning_effort="none").status, service.last_prompt) == (200, quiet)
    over_grpc(service, reasoning_effort="none")
    assert service.last_prompt == quiet


@pytest.mark.parametrize("template", ["Hi <think>\n", "Hi {# </think> #}"])
def test_the_effort_none_is_refused_where_thinking_cannot_be_turned_off(serve, template):
    service = serve(template)
    assert refused_field(service.chat(reasoning_effort="none")) == "reasoning_effort"
    with fails_with("INVALID_ARGUMENT", "reasoning_effort", "cannot turn thinking off"):
        over_grpc(service, reasoning_effort="none")
    assert service.chat(reasoning_effort="low").status == 200


def test_an_effort_that_is_unknown_or_contradicted_is_refused(serve):
    service = serve(
        "<think>{{ '</think>' if enable_thinking is false or reasoning_effort == 'nil' }}"
    )
    for body in (
        {"reasoning_effort": "banana"},
        {"chat_template_kwargs": {"reasoning_effort": "banana"}},
        {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
        {"reasoning_effort": "none", "chat_template_kwargs": {"reasoning_effort": "high"}},
    ):
        assert refused_field(service.chat(**body)) == "reasoning_effort"
    with fails_with("INVALID_ARGUMENT", "reasoning_effort", "banana"):
        over_grpc(service, reasoning_effort="banana")
    over_grpc(service, reasoning_effort="nil")  # This template's own word.
    assert service.last_prompt == "<think></think>"


def test_calls_that_the_template_does_not_print_are_refused(serve):
    service = serve("{% for message in messages %}{{ message.content }}{% endfor %}")
    call = {"name": "f", "arguments": "{}"}
    turn = {"role": "assistant", "tool_calls": [{"function": call}]}
    assert refused_field(service.chat(messages=[*HI, turn])) == "messages[1].tool_calls"
    with fails_with("INVALID_ARGUMENT", "messages[1].tool_calls"):
        service.grpc.generate(chat={"messages": [*HI, turn | {"tool_calls": [call]}]})
    assert service.chat(messages=[HI[0] | {"name": "Ann"}]).status == 200
