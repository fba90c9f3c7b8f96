"""One step of an agent, as OpenAI's chat API spells it, for holding the other dialects against."""

import copy
import json

# It prints all that a chat can carry.
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ reasoning_effort }}"
    "{% for turn in messages %}"
    "<|im_start|>{{ turn.role }}{{ turn.tool_call_id }}\n"
    "{% if turn.reasoning_content %}<think>{{ turn.reasoning_content }}</think>{% endif %}"
    "{{ turn.content }}"
    "{% for call in turn.tool_calls %}"
    '<tool_call>{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}</tool_call>'
    "{% endfor %}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
FUNCTION = {"name": "tide", "description": "The next high tide.", "parameters": SCHEMA}
CHAT_TOOL = {"type": "function", "function": FUNCTION}
RESPONSES_TOOL = {"type": "function"} | FUNCTION
MESSAGES_TOOL = {"input_schema": SCHEMA, "description": FUNCTION["description"], "name": "tide"}

# The second is long enough to be streamed in pieces.
ARGUMENTS = [{"port": "Brest"}, {"port": "the harbour that lies behind the lighthouse, " * 3}]


def call_text(arguments, name="tide"):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


THINKS_AND_CALLS = "<think>Hm, é.</think>Let me see." + "".join(map(call_text, ARGUMENTS))
WHOLE_AND_MALFORMED_CALLS = call_text(ARGUMENTS[0]) + call_text(
    ARGUMENTS[1] | {"dry": True}
).replace("true", "tru ")


def next_chat(call_ids):
    """The messages once both calls of THINKS_AND_CALLS have been answered."""
    calls = [
        {"id": id, "function": {"name": "tide", "arguments": json.dumps(arguments)}}
        for id, arguments in zip(call_ids, ARGUMENTS, strict=True)
    ]
    reply = {"content": "Let me see.", "reasoning_content": "Hm, é.", "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": id, "content": "At six."} for id in call_ids]
    return [{"role": "user", "content": "Hi"}, {"role": "assistant"} | reply, *results]


def what_is_asked(request):
    """A worker's request without its drawn id and its clock reading, which differ in every call."""
    asked = copy.deepcopy(request)
    for field in ("request_id", "age_ms", "earlier_turns"):
        asked.ClearField(field)
    return asked
