"""/tokenize and /detokenize, and the same over gRPC."""

import json

import pytest
from support.agent_turns import CHAT_TOOL
from support.checkpoints import TURN_START, write_text_files
from support.http_client import fetch
from support.programs import DEADLINE
from support.protos import inference
from support.scripted_service import HI, refused_field
from tokenizers import Tokenizer, processors

TEXT = "The keeper<|im_end|> lit é 😀"


def test_a_text_goes_to_ids_and_back(agent_service):
    server, ids = agent_service.server, agent_service.encode(TEXT)
    answer = fetch(server, "/tokenize", {"model": "tiny", "prompt": TEXT}).json
    assert answer == {"tokens": ids, "count": len(ids), "max_model_len": 4096}
    for some in (ids, ids[:-1], []):
        text = agent_service.tokenizer.decode(some, skip_special_tokens=False)
        assert fetch(server, "/detokenize", {"tokens": some}).json == {"prompt": text}
        request = inference.DetokenizeRequest(tokens=some)
        assert agent_service.grpc.inference.Detokenize(request, timeout=DEADLINE).prompt == text


def test_a_chat_has_the_ids_that_a_reply_would_follow(agent_service):
    body = {
        "messages": HI,
        "tools": [CHAT_TOOL],
        "chat_template_kwargs": {"enable_thinking": False},
    }
    agent_service.chat(**body)
    tokens = fetch(agent_service.server, "/tokenize", body).json["tokens"]
    assert tokens == list(agent_service.worker.requests[-1].prompt)


def test_special_tokens_are_added_unless_declined_and_a_text_has_a_limit(
    launch, stand_in, tmp_path
):
    write_text_files(tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    opening = (TURN_START, tokenizer.token_to_id(TURN_START))
    tokenizer.post_processor = processors.TemplateProcessing(f"{TURN_START} $A", None, [opening])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    server = launch.scheduler([stand_in(tmp_path)], "--max-request-bytes=10000")
    for options in ({}, {"add_special_tokens": True}, {"add_special_tokens": False}):
        expected = tokenizer.encode(TEXT, **options).ids
        assert fetch(server, "/tokenize", {"prompt": TEXT} | options).json["tokens"] == expected
        assert list(server.client().tokenize(text=TEXT, **options).tokens) == expected
    body = {"tokens": [opening[1]] * 1000}
    assert len(json.dumps(body)) < 10000
    assert fetch(server, "/detokenize", body).status == 413


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": HI}, "prompt"),
        ("/tokenize", {"prompt": "a", "return_token_strs": True}, "return_token_strs"),
        ("/tokenize", {"messages": HI, "add_special_tokens": True}, "add_special_tokens"),
        ("/detokenize", {}, "tokens"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
        ("/detokenize", {"tokens": [99999]}, "tokens"),
    ],
)
def test_a_bad_field_is_refused_by_name(agent_service, path, body, field):
    assert refused_field(fetch(agent_service.server, path, body)) == field
