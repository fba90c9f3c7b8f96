"""A chat template for each format of replies, and so also what its model would say."""

import json
import re
from dataclasses import dataclass

import jinja2
from support.checkpoints import TURN_END, TURN_START

_THINK = ("<think>\n", "\n</think>\n\n")
_WITH_NAME = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
_JSON = "{{ f.arguments | tojson }}"
_BARE = "{{ value if value is string else value | tojson }}"
_NINE = "{{ raise_exception('An id has nine characters.') if call.id | length != 9 }}"

_MACROS = """
{%- macro gemma(v) %}
  {%- if v is string %}<|"|>{{ v }}<|"|>
  {%- elif v is mapping %}{{ '{' }}
    {%- for key in v %}{{ key }}:{{ gemma(v[key]) }}{{ ',' if not loop.last }}{% endfor %}}
  {%- elif v is sequence %}[{% for x in v %}{{ gemma(x) }}{{ ',' if not loop.last }}{% endfor %}]
  {%- else %}{{ v | tojson if v is not none else v }}{% endif %}
{%- endmacro %}"""


def _each_argument(text):
    return "{% for key, value in f.arguments.items() %}" + text + "{% endfor %}"


@dataclass(frozen=True)
class Format:
    """`call` is Jinja, which sees the `call` and its function `f`."""

    call: str
    before: str = ""
    between: str = ""
    after: str = ""
    thinking: tuple = _THINK
    text: str = "{{ turn.content }}"
    one_call: bool = False
    text_before_calls: bool = True

    @property
    def turn(self):
        opening, closing = self.thinking
        calls = "turn.tool_calls[:1]" if self.one_call else "turn.tool_calls"
        return (
            "{% set thought = turn.reasoning_content or turn.thinking %}"
            f"{{% if thought %}}{opening}{{{{ thought }}}}{closing}{{% endif %}}{self.text}"
            f"{{% if turn.tool_calls %}}{self.before}{{% for call in {calls} %}}"
            f"{{% set f = call.function %}}{self.call}{{{{ {self.between!r} if not loop.last }}}}"
            f"{{% endfor %}}{self.after}{{% endif %}}"
        )

    @property
    def template(self):
        return (
            _MACROS + "{{ tools | tojson if tools }}{% for turn in messages %}"
            + TURN_START + "{{ turn.role }} {% if turn.role == 'assistant' %}" + self.turn
            + "{% else %}{{ turn.tool_call_id }}{{ turn.content }}{% endif %}" + TURN_END
            + "{% endfor %}{% if add_generation_prompt %}" + TURN_START + "assistant {% endif %}"
        )  # fmt: skip

    @property
    def marks(self):
        """Those that a tokenizer might have as tokens."""
        pattern = (
            r"<[|｜][^<>]*[|｜]>|<\|\w+>|<\w+\|>|</?(?:think|tool_call|arg_\w+)>|\[/?[A-Z_]+\]"
        )
        source = self.turn + (_MACROS if "gemma" in self.call else "")
        return sorted(set(re.findall(pattern + "|｜DSML｜", source)))

    def says(self, reasoning="", content="", calls=()):
        """As Jinja2 prints the turn. Each call is a name and arguments."""
        environment = jinja2.Environment()
        environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
        turn = {"reasoning_content": reasoning, "content": content}
        turn["tool_calls"] = [
            {
                "id": f"functions.{name}:0" if "argument_begin" in self.call else "Hb7Kq2Wx4",
                "function": {"name": name, "arguments": arguments},
            }
            for name, arguments in calls
        ]
        return environment.from_string(_MACROS + self.turn).render(turn=turn)


_MISTRAL_THINK = ("[THINK]", "[/THINK]")
_DEEPSEEK = {"before": "<｜tool▁calls▁begin｜>", "after": "<｜tool▁calls▁end｜>"}
_NEXT_MESSAGE = "<|end|><|start|>assistant"

FORMATS = {
    "hermes": Format(f"<tool_call>\n{_WITH_NAME}\n</tool_call>", between="\n"),
    "qwen-xml": Format(
        "<tool_call>\n<function={{ f.name }}>\n"
        + _each_argument(
            "<parameter={{ key }}>\n"
            "{{ value | tojson if value is iterable and value is not string else value }}"
            "\n</parameter>\n"
        )
        + "</function>\n</tool_call>",
        between="\n",
    ),
    "glm": Format(
        "<tool_call>{{ f.name }}"
        + _each_argument("<arg_key>{{ key }}</arg_key><arg_value>" + _BARE + "</arg_value>")
        + "</tool_call>"
    ),
    "name-and-json": Format("<tool_call>{{ f.name }} " + _JSON + "</tool_call>"),
    "mistral": Format(
        _NINE + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ call.id }}[ARGS]" + _JSON,
        thinking=_MISTRAL_THINK,
    ),
    "mistral-list": Format(
        _NINE + _WITH_NAME[:-1] + ', "id": "{{ call.id }}"}',
        "[TOOL_CALLS] [",
        ", ",
        "]",
        thinking=_MISTRAL_THINK,
    ),
    "deepseek-v3": Format(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n```json\n"
        + _JSON
        + "\n```<｜tool▁call▁end｜>",
        between="\n",
        **_DEEPSEEK,
    ),
    "deepseek-v3.1": Format(
        "<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>" + _JSON + "<｜tool▁call▁end｜>",
        **_DEEPSEEK,
    ),
    "deepseek-v3.2": Format(
        '<｜DSML｜invoke name="{{ f.name }}">\n'
        + _each_argument(
            '<｜DSML｜parameter name="{{ key }}" string="{{ (value is string) | tojson }}">'
            + _BARE
            + "</｜DSML｜parameter>\n"
        )
        + "</｜DSML｜invoke>\n",
        "{{ '\n\n' }}<｜DSML｜function_calls>\n",
        after="</｜DSML｜function_calls>",
    ),
    "kimi": Format(
        "<|tool_call_begin|>{{ call.id }}<|tool_call_argument_begin|>"
        + _JSON
        + "<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        after="<|tool_calls_section_end|>",
    ),
    "gemma": Format(
        "<|tool_call>call:{{ f.name }}{{ gemma(f.arguments) }}<tool_call|>",
        thinking=("<|channel>thought\n", "\n<channel|>"),
    ),
    "phi": Format(_WITH_NAME, "<|tool_call|>[", ", ", "]<|/tool_call|>"),
    "functools": Format(_WITH_NAME, "functools[", ", ", "]"),
    "granite": Format(_WITH_NAME, "<|tool_call|>[", ", ", "]"),
    "gpt-oss": Format(
        " to=functions.{{ f.name }}<|channel|>commentary <|constrain|>json<|message|>" + _JSON,
        thinking=("<|channel|>analysis<|message|>", _NEXT_MESSAGE),
        text="{% if turn.content %}<|channel|>{{ 'commentary' if turn.tool_calls else 'final' }}"
        f"<|message|>{{{{ turn.content }}}}{{{{ '{_NEXT_MESSAGE}' if turn.tool_calls }}}}"
        "{% endif %}",
        one_call=True,
    ),
    "llama": Format(
        _WITH_NAME.replace('"arguments"', '"parameters"'), one_call=True, text_before_calls=False
    ),
}


def tool(name, properties=None, strict=False, **keywords):
    """A definition, all of whose properties are required."""
    properties = properties or {}
    schema = {"type": "object", "properties": properties, "required": list(properties)} | keywords
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}}
