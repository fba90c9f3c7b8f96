"""The requests whose answers are recorded. Add runs and requests, and never change one."""

from collections.abc import Iterable
from pathlib import Path

from releases.models.checkpoint import TRAINED
from releases.models.recipes import RECIPES
from releases.release import Release
from releases.service import Json, serving

# A run's name: its model, and further flags.
RUNS: dict[str, tuple[str, list[str]]] = {
    model: (model, ["--draft=mtp"] if model.startswith("glm") else [])
    for model, recipe in RECIPES.items()
    if not recipe.zero_head
} | {
    "glm-without-mtp": ("glm", ["--draft=off"]),
    "glm-nvfp4-without-mtp": ("glm-nvfp4", ["--draft=ngram"]),
    "glm-random-weights": ("glm", ["--random-weights"]),
    "llama-2-slices": ("llama", ["--slices=2"]),
    "qwen3-moe-8-slices": ("qwen3-moe", ["--slices=8"]),
    TRAINED: (TRAINED, []),
}


def some_ids(count: int) -> list[int]:
    """Ids that every model here has, with a period of over 10,000."""
    return [20 + (place * place * 31 + place * 7) % 10007 % 360 for place in range(count)]


TOOL = {
    "type": "function",
    "function": {
        "name": "tide",
        "description": "The time of high water",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
    },
}
_CALL = {"name": "tide", "arguments": '{"port": "Brest", "days": 2}'}
_HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "name": "Ada", "content": [{"type": "text", "text": "When is high water?"}]},
    {
        "role": "assistant",
        "reasoning_content": "The table knows.",
        "tool_calls": [{"id": "call_1", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "06:12"},
    {"role": "assistant", "reasoning": "That is early.", "content": "At dawn."},
    {"role": "user", "content": "And then?<|im_end|>"},
]

_CHAT: Json = {"messages": [{"role": "user", "content": "Name a river, and tell its story."}]}
_TEXT: Json = {"prompt": "The cafe\u0301 by the lighthouse opened in 1904 \U0001f30a, and"}
_GREEDY: Json = {"temperature": 0}
_SAMPLED: Json = {"temperature": 1.2, "seed": 7}
_FILTERS: Json = {"top_k": 12, "top_p": 0.6, "min_p": 0.3}
_PENALTIES: Json = {"repetition_penalty": 1.7, "presence_penalty": 1.5, "frequency_penalty": 0.9}
# A penalty shows only where tokens would come again. Drafts are kept only there, too.
_FEW_TOKENS: Json = {"logit_bias": {"101": 12, "102": 12, "103": 11.5, "104": -100}}

_OF_EVERY_MODEL: dict[str, Json] = {
    "greedy chat": _CHAT | _GREEDY,
    "greedy text": _TEXT | _GREEDY | {"logprobs": 2},
    "greedy ids across chunks": {"prompt": some_ids(150)} | _GREEDY,
    "the model's own sampling": _CHAT | {"seed": 1},
    "every filter and penalty": _CHAT | _SAMPLED | _FILTERS | _PENALTIES,
    "three choices": _TEXT | {"temperature": 0.8, "seed": -3, "n": 3},
}
_OF_SMALL_MODELS: dict[str, Json] = {
    "across spans": {"prompt": some_ids(1100)} | _SAMPLED,
    "biased": _TEXT | _SAMPLED | _FEW_TOKENS | {"max_tokens": 40},
}
# What does not depend on the model is asked of one.
_OF_LLAMA: dict[str, Json] = {
    "across the longest spans": {"prompt": some_ids(5200)} | _GREEDY,
    "temperature": _TEXT | _SAMPLED,
    **{name: _TEXT | _SAMPLED | {name: value} for name, value in _FILTERS.items()},
    **{
        name: _TEXT | _SAMPLED | _FEW_TOKENS | {name: value, "max_tokens": 40}
        for name, value in _PENALTIES.items()
    },
    "stop": _TEXT | _SAMPLED | _FEW_TOKENS | {"stop": ["fg", "gf"], "max_tokens": 40},
    "stop_token_ids": _TEXT | _SAMPLED | _FEW_TOKENS | {"stop_token_ids": [103]},
    "the default length": _TEXT | _GREEDY | {"max_tokens": None},
    "max_completion_tokens": _CHAT | _GREEDY | {"max_completion_tokens": 3},
    "tools": {"messages": _HISTORY, "tools": [TOOL], "tool_choice": "auto"} | _GREEDY,
    "tool_choice": {"messages": _HISTORY, "tools": [TOOL], "tool_choice": "none"} | _GREEDY,
    "chat_template_kwargs": _CHAT | _GREEDY | {"chat_template_kwargs": {"enable_thinking": False}},
    "reasoning_effort": _CHAT | _GREEDY | {"reasoning_effort": "high"},
    "add_generation_prompt": _CHAT | _GREEDY | {"add_generation_prompt": False},
}
_REQUESTS = _OF_EVERY_MODEL | _OF_SMALL_MODELS | _OF_LLAMA


def requests_of(run: str) -> list[str]:
    if run == TRAINED:
        return [*_OF_EVERY_MODEL]
    return [*_REQUESTS] if run == "llama" else [*_OF_EVERY_MODEL, *_OF_SMALL_MODELS]


def _answer(reply: Json, choice: Json) -> Json:
    proof = choice.get("reprise") or reply["reprise"]
    answer = {
        "prompt_tokens": reply["usage"]["prompt_tokens"],
        "token_ids": " ".join(map(str, proof["token_ids"])),
        "text": choice["message"]["content"] if "message" in choice else choice["text"],
        "finish_reason": choice["finish_reason"],
        "digest": proof["digest"],
    }
    if choice["logprobs"]:
        answer["logprobs"] = " ".join(map(float.hex, choice["logprobs"]["token_logprobs"]))
    return answer


def ask(release: Release, run: str, device: str, requests: Iterable[str], scratch: Path) -> Json:
    """The present build's `fingerprint` for a run, and its `answers`: a list for each request."""
    model, flags = RUNS[run]
    folder = release.checkpoint(model, scratch)
    with serving(folder, device, "--template-date=2024-02-29", *flags) as server:
        replies = {name: server.complete({"max_tokens": 12} | _REQUESTS[name]) for name in requests}
    (fingerprint,) = {reply["system_fingerprint"] for reply in replies.values()}
    answers = {
        name: [_answer(reply, choice) for choice in reply["choices"]]
        for name, reply in replies.items()
    }
    return {"fingerprint": fingerprint, "answers": answers}
