"""Trained models against transformers: the ids of a chat, and the logits at each of its positions.

Only the smallest runs by default. To run others, name them, with commas between:

    REPRISE_TRAINED_MODELS=HuggingFaceTB/SmolLM3-3B pytest -s tests/worker/model/test_trained.py
"""

import datetime
import json
import os

import pytest
import transformers
from huggingface_hub import snapshot_download
from support.judge import ALLOWED_RATIO, OWN_QUESTIONS, Judge
from support.programs import run

MODELS = os.environ.get("REPRISE_TRAINED_MODELS", "ibm-granite/granite-4.0-350m").split(",")
QUESTION = "\n\n".join(OWN_QUESTIONS)  # Some 300 positions, enough for a 99th percentile.


@pytest.mark.parametrize("name", MODELS)
def test_it_answers_as_transformers_does(name, tmp_path):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": QUESTION}]
    body = json.dumps({"messages": messages, "template_date": str(datetime.date.today())})
    tokenized = run("reprise", "tokenize", f"--model={folder}", stdin=body)
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert json.loads(tokenized.stdout)["tokens"] == expected
    assert Judge(name, folder, [QUESTION]).ratio("cpu", tmp_path) <= ALLOWED_RATIO
