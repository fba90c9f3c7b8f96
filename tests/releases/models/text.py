"""A byte-level tokenizer that is written by rule, and a chat template."""

from typing import Any

BEGIN, TURN_START, TURN_END = "<|begin|>", "<|im_start|>", "<|im_end|>"
CALL = '{"name": "tide", "arguments": {"port": "Brest"}}'

_SPECIAL = [BEGIN, TURN_START, TURN_END]
_ADDED = [*_SPECIAL, "<think>", "</think>", "<tool_call>", "</tool_call>", CALL]

# It prints all that a request can give it, so that a digest shows any field that is dropped.
TEMPLATE = """\
{{ bos_token }}{{ strftime_now('%d %b %Y') }}
{% if reasoning_effort is defined %}Effort: {{ reasoning_effort }}
{% endif %}
{% for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}
{% for turn in messages %}
<|im_start|>{{ turn.role }} {{ turn.name or turn.tool_call_id or '' }}
{% if turn.reasoning_content %}<think>{{ turn.reasoning_content }}</think>{% endif %}
{{ turn.content }}
{% for call in turn.tool_calls or [] %}
<tool_call>{{ call.function.name }} {{ call.function.arguments | tojson }}</tool_call>
{% endfor %}
<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{% endif %}
"""


def _alphabet() -> list[str]:
    """How a byte-level vocabulary spells each byte: those that do not print come after U+00FF."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


_BYTES = _alphabet()
_MERGES = [(_BYTES[ord(" ")], letter) for letter in "abcdefghijklmnopqrstuvwxyz"]
_MERGES += [(left, right) for left in "etaoinshrl" for right in "etaoinshrl"]
_MERGES += [(_BYTES[ord(" ")] + "t", "he"), ("in", "g"), ("an", "d")]
_PLAIN = _BYTES + [left + right for left, right in _MERGES]

IDS = {token: number for number, token in enumerate(_PLAIN + _ADDED)}


def tokenizer_files(adds_bos: bool) -> dict[str, Any]:
    """The content of each JSON file, by its name."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    with_bos = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": BEGIN, "type_id": 0}}, text],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {BEGIN: {"id": BEGIN, "ids": [IDS[BEGIN]], "tokens": [BEGIN]}},
    }
    unset = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = {
        IDS[token]: {"content": token, "special": token in _SPECIAL} | unset for token in _ADDED
    }
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": number} | token for number, token in added.items()],
            "normalizer": None if adds_bos else {"type": "NFC"},
            "pre_tokenizer": byte_level,
            "post_processor": with_bos if adds_bos else None,
            "decoder": byte_level,
            "model": {
                "type": "BPE",
                "vocab": {token: IDS[token] for token in _PLAIN},
                "merges": _MERGES,
            },
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "added_tokens_decoder": added,
            "bos_token": BEGIN if adds_bos else None,
            "eos_token": TURN_END,
        },
    }
