"""`reprise check`, on folders with no weights."""

import json
import shutil

import pytest
from support import checkpoints
from support.programs import run
from support.public_data import DATA


def check(model):
    result = run("reprise", "check", f"--model={model}")
    return result.returncode, result.stdout


def write(folder, template=checkpoints.CHAT_TEMPLATE, **changes):
    (folder / "config.json").write_text(json.dumps(checkpoints.tiny_config(**changes)))
    checkpoints.write_text_files(folder, template)
    return folder


def test_it_says_what_would_run(tmp_path):
    template = '{{ tools }}<tool_call>{"name": ...}</tool_call>' + checkpoints.CHAT_TEMPLATE
    write(tmp_path, template, family="mistral", sliding_window=99)
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    status, output = check(tmp_path)
    assert status == 0
    for fact in ("2 of mistral", "window of 99", "FP8", "400 tokens", "format hermes"):
        assert fact in output
    assert "not checked: generation_config.json." in output


def test_it_names_all_that_cannot_run(tmp_path):
    asked = {"attention_bias": True, "hidden_act": "gelu", "rope_scaling": {"type": "dynamic"}}
    write(tmp_path, "{% broken", quantization_config={"quant_method": "hqq"}, **asked)
    (tmp_path / "generation_config.json").write_text('{"num_beams": 2, "typical_p": 0.5}')
    (tmp_path / "adapter_config.json").write_text("{}")
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(tokenizer | {"normalizer": {"type": "NFKC"}})
    )
    status, output = check(tmp_path)
    assert status == 1
    names = "attention_bias gelu dynamic hqq num_beams typical_p NFKC template.jinja adapter_config"
    assert [name for name in names.split() if output.count(name) != 1] == []
    assert len(output.partition("\n\n")[2].splitlines()) == len(names.split())


def test_it_names_all_that_cannot_run_in_a_model_with_a_tower(tmp_path):
    asked = {"attention_bias": True, "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 20}
    config = {"model_type": "gemma4", "text_config": {"num_hidden_layers": 30} | asked}
    (tmp_path / "config.json").write_text(json.dumps(config))
    status, output = check(tmp_path)
    assert status == 1
    assert [output.count(name) for name in asked] == [1, 1, 1]
    assert output.count("text_config") == len(asked)


def test_parts_that_do_not_fit_together_are_named(tmp_path):
    status, output = check(write(tmp_path, vocab_size=300))
    assert status == 1
    assert "vocab_size" in output


def test_given_a_config_alone_it_says_which_files_it_did_not_see(tmp_path):
    status, output = check(write(tmp_path) / "config.json")
    assert status == 0
    for name in ("tokenizer.json", "chat_template.jinja", "hf_quant_config.json"):
        assert name in output.partition("Not seen")[2]


@pytest.mark.skipif(not DATA.exists(), reason=f"{DATA} is absent")
def test_published_configs(tmp_path):
    paths = [path for path in DATA.glob("configs/*_config.json") if "hf_quant" not in path.name]
    assert len(paths) >= 29
    for path in paths:
        folder = tmp_path / path.stem
        folder.mkdir()
        shutil.copy(path, folder / "config.json")
        if (apart := path.with_name(path.name.replace("_config", "_hf_quant_config"))).exists():
            shutil.copy(apart, folder / "hf_quant_config.json")
        family = json.loads(path.read_bytes())["model_type"]
        status, output = check(folder)
        assert status == 0, output
        assert family in output
        plan = run("reprise", "plan", f"--model={folder}", "--gpu-memory=1000")
        assert plan.returncode == 0, plan.stdout + plan.stderr
