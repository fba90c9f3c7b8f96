"""The files beside tokenizer.json, with transformers' AutoTokenizer as the judge."""

import json

import pytest
from support import checkpoints
from support.programs import run

NEXT = checkpoints.TOKENIZER_SIZE
SETTINGS, OLDER, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
FOR_TOOLS = "additional_chat_templates/tool_use.jinja"
TEXT = "The <think> lamp </think> <turn>the<a> <b> <c> ships<|im_end|> lit <|endoftext|>."
NAMES = "bos_token eos_token unk_token pad_token turn_token image_token other add_bos_token"
TEMPLATE = "".join(f"[{{{{ {name} }}}}]" for name in NAMES.split()) + "{{ messages[0].content }}"
MESSAGES = [{"role": "user", "content": "Hello <think>"}]
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def token(content, **flags):
    return {"content": content, "special": False, "normalized": False} | flags


def listed(*tokens, first=NEXT):
    return {"added_tokens_decoder": {str(first + i): entry for i, entry in enumerate(tokens)}}


def write_model(folder, files):
    """JSON files are given as the keys to add to them."""
    checkpoints.write_text_files(folder, TEMPLATE)
    (folder / "config.json").write_text(json.dumps(checkpoints.tiny_config()))
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        if content is None:
            path.unlink()
        elif isinstance(content, dict):
            path.write_text(
                json.dumps((json.loads(path.read_text()) if path.exists() else {}) | content)
            )
        else:
            path.write_text(content)
    return folder


def try_tokenize(folder, **body):
    return run("reprise", "tokenize", f"--model={folder}", stdin=json.dumps(body))


def tokenize(folder, **body):
    result = try_tokenize(folder, **body)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def judge_of(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


CASES = {
    "listed": {SETTINGS: listed(token("<think>"), token("</think>"))},
    "listed out of order and with gaps": {
        SETTINGS: {"added_tokens_decoder": {"1000": token("<a>"), "405": token("<b>")}}
    },
    "listed with flags": {
        SETTINGS: listed(token("<a>", rstrip=True), token("<c>", lstrip=True, special=True))
    },
    "listed and in the vocabulary": {SETTINGS: listed(token("he"), token("<a>"))},
    "listed with other flags": {SETTINGS: listed(token("<|im_end|>", rstrip=True), first=2)},
    "listed and named": {SETTINGS: listed(token("<a>")) | {"pad_token": "<a>"}},
    "named only": {SETTINGS: {"pad_token": "<a>", "bos_token": "<b>", "image_token": "<c>"}},
    "named as an object": {
        SETTINGS: {"turn_token": {"__type": "AddedToken", "content": "<turn>", "lstrip": True}}
    },
    "extra by name": {SETTINGS: {"extra_special_tokens": {"turn_token": "<turn>", "other": "<a>"}}},
    "extra as a list": {SETTINGS: {"extra_special_tokens": ["<b>", "<a>"]}},
    "additional": {SETTINGS: {"additional_special_tokens": ["<b>", "<a>"]}},
    "additional beside extra": {
        SETTINGS: {"additional_special_tokens": ["<b>"], "extra_special_tokens": ["<a>"]}
    },
    "saved names": {SETTINGS: {"model_specific_special_tokens": {"turn_token": "<turn>"}}},
    "older map": {
        OLDER: {
            "eos_token": {"content": "<a>", "rstrip": True},
            "turn_token": "<turn>",
            "additional_special_tokens": ["<c>"],
        }
    },
    "older tokens": {ADDED: {"<b>": NEXT + 1, "<think>": NEXT, "<c>": 1, "<|im_end|>": 2}},
    "older tokens that are named": {ADDED: {"<a>": NEXT}, OLDER: {"pad_token": "<a>"}},
    "older files beside a list": {
        SETTINGS: listed(token("<a>")),
        OLDER: {"bos_token": "<b>"},
        ADDED: {"<c>": NEXT + 1},
    },
    "flags that change nothing": {
        SETTINGS: {
            "bos_token": "<|im_start|>",
            "add_bos_token": True,
            "add_prefix_space": True,
            "split_special_tokens": False,
            "clean_up_tokenization_spaces": True,
        }
    },
    "names that GPT-2's class implies": {SETTINGS: {"tokenizer_class": "GPT2Tokenizer"}},
    "names that Qwen's class implies": {
        SETTINGS: listed(
            token("<|endoftext|>", special=True),
            token("<|im_start|>"),
            token("<|im_end|>", special=True),
            first=0,
        )
        | {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}
    },
    "a default template apart": {"additional_chat_templates/default.jinja": "apart"},
    "a template for tools": {FOR_TOOLS: "{{ tools[0].function.name }}{{ eos_token }}"},
}


@pytest.mark.parametrize("case", CASES)
def test_prompts_are_those_of_transformers(tmp_path, case):
    folder = write_model(tmp_path, CASES[case])
    judge = judge_of(folder)
    assert tokenize(folder, prompt=TEXT)["tokens"] == judge.encode(TEXT)
    for tools in (None, TOOLS):
        text = judge.apply_chat_template(MESSAGES, tools=tools, tokenize=False)
        expected = {"prompt": text, "tokens": judge.encode(text, add_special_tokens=False)}
        assert tokenize(folder, messages=MESSAGES, tools=tools) == expected


@pytest.mark.parametrize("case", CASES)
def test_a_message_can_place_no_token_that_transformers_calls_special(tmp_path, case):
    as_it_is = {"additional_chat_templates/default.jinja": "{{ messages[0].content }}"}
    folder = write_model(tmp_path, CASES[case] | as_it_is)
    judge = judge_of(folder)
    added = judge.added_tokens_decoder
    content = "".join(entry.content for entry in added.values())
    ids = tokenize(folder, messages=[{"role": "user", "content": content}])["tokens"]
    ordinary = {index for index in added if judge.decode([index], skip_special_tokens=True)}
    assert set(ids) & set(added) == ordinary


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({SETTINGS: {"split_special_tokens": True}}, "split_special_tokens"),
        ({SETTINGS: {"add_prefix_space": True, "tokenizer_class": "GPT2Tokenizer"}}, "add_prefix"),
        ({SETTINGS: {"fast_tokenizer_files": ["tokenizer.4.0.json"]}}, "fast_tokenizer_files"),
        ({SETTINGS: {"fix_mistral_regex": True}}, "fix_mistral_regex"),
        ({SETTINGS: {"added_tokens_decoder": {"x": token("<a>")}}}, 'the key "x"'),
        ({SETTINGS: listed(token("<a>", lstrip="yes"))}, "added_tokens_decoder.400.lstrip"),
        ({SETTINGS: {"extra_special_tokens": {"messages": "<a>"}}}, "named messages"),
        ({SETTINGS: {"extra_special_tokens": 3}}, "extra_special_tokens is 3"),
        ({ADDED: {"<a>": "400"}}, ADDED),
        ({FOR_TOOLS: "{% if"}, FOR_TOOLS),
        ({FOR_TOOLS: "tools", "chat_template.jinja": None}, FOR_TOOLS),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(tmp_path, files, cause):
    result = try_tokenize(write_model(tmp_path, files), prompt="Hello")
    assert result.returncode == 1
    assert cause in result.stderr
