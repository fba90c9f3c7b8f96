"""Every file and key of a model's folder is honoured or refused, and the fingerprint follows."""

import hashlib
import json
import shutil

import grpc
import pytest
from support import checkpoints
from support.client import chat
from support.programs import ROOT, run, wait_until
from support.protos import admin
from support.worker_peer import Mirror, Peer, request

GENERATION, SETTINGS = "generation_config.json", "tokenizer_config.json"
FOR_TOOLS = "additional_chat_templates/tool_use.jinja"
NEXT = checkpoints.TOKENIZER_SIZE
THINK = {"added_tokens_decoder": {str(NEXT): {"content": "<think>", "special": False}}}
NVFP4 = {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}
GREEDY = {"text": "The lamp", "ignore_eos": True, "sampling": {"temperature": 0}}


def add_files(folder, files):
    """JSON files are given as the keys to add to them."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = json.dumps((json.loads(path.read_text()) if path.exists() else {}) | content)
        path.write_text(content)
    return folder


def write_model(parent, files):
    return add_files(checkpoints.write_checkpoint(parent / "tiny"), files)


def describe(launch, model, *flags, **options):
    worker = launch.worker(model, *flags, **options)
    description = Mirror(Peer(worker)).description
    worker.kill()
    return description


def refusal(model):
    # Were the model accepted, the worker would fail for want of a folder to store in, and not hang.
    flags = ("--device=cpu", "--grpc-port=0", "--kv-cache-tokens=256", "--kv-dir=/dev/null/kv")
    result = run("reprise-worker", f"--model={model}", *flags)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("shared", [False, True], ids=["own blobs", "shared blobs"])
def test_a_changed_bit_in_the_hubs_cache_changes_the_fingerprint(launch, tmp_path, shared):
    # Large enough for its hash to be noted.
    plain = checkpoints.write_checkpoint(tmp_path / "plain", vocab_size=45_000)
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    repository = tmp_path / "hub/models--someone--tiny"
    snapshot = shutil.copytree(plain, repository / "snapshots" / ("0" * 40))
    weights = snapshot / "model.safetensors"
    name = hashlib.sha256(weights.read_bytes()).hexdigest()
    blob = repository / "blobs" / name
    stored = tmp_path / "hub/blobs/ab" / ("ab" * 32) if shared else blob
    for path in (blob, stored):
        path.parent.mkdir(parents=True, exist_ok=True)
    weights.rename(stored)
    weights.symlink_to(f"../../blobs/{name}")
    if shared:
        blob.symlink_to(stored)

    def fingerprint():
        return describe(launch, snapshot, env=env).fingerprint

    def flip_a_bit():
        """In the embedding's last row, which no probe of the model's outputs would notice."""
        data = bytearray(stored.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        _, end = json.loads(data[8:start])["model.embed_tokens.weight"]["data_offsets"]
        data[start + end - 2] ^= 1
        stored.write_bytes(data)

    whole = describe(launch, plain, env=env).fingerprint
    assert fingerprint() == whole
    flip_a_bit()
    assert fingerprint() != whole
    assert "reprise pull" in launch.servers[-1].log
    flip_a_bit()
    assert fingerprint() == whole


@pytest.mark.parametrize("file", [GENERATION, "config.json"])
@pytest.mark.parametrize("key", ["presence_penalty", "frequency_penalty"])
def test_a_penalty_is_the_default_of_requests(launch, tmp_path, file, key):
    client = launch.serve(write_model(tmp_path, {file: {key: 2}})).client()

    def ids(**sampling):
        fields = GREEDY | {"sampling": {"temperature": 0} | sampling}
        return client.generate(max_tokens=80, **fields).token_ids

    assert ids() == ids(**{key: 2})
    assert ids() != ids(**{key: 0})


@pytest.mark.parametrize(
    ("settings", "lengths"),
    [({"max_new_tokens": 5, "max_length": 9}, [5, 5]), ({"max_length": 9}, [6, 54])],
)
def test_a_limit_is_the_default_of_requests(launch, tmp_path, settings, lengths):
    model = write_model(tmp_path, {GENERATION: settings})
    client = launch.serve(model, "--max-context=64").client()

    def length(prompt_tokens, **fields):
        reply = client.generate(tokens={"ids": [7] * prompt_tokens}, ignore_eos=True, **fields)
        return len(reply.token_ids)

    assert [length(3), length(10)] == lengths
    assert length(3, max_tokens=12) == 12


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        (GENERATION, {"num_beams": 4}),
        (GENERATION, {"typical_p": 0.9}),
        (GENERATION, {"no_repeat_ngram_size": 3}),
        (GENERATION, {"suppress_tokens": [5]}),
        (GENERATION, {"forced_bos_token_id": 0}),
        (GENERATION, {"stop_strings": ["the"]}),
        (GENERATION, {"min_new_tokens": 4}),
        (GENERATION, {"presence_penalty": 3}),
        ("config.json", {"bad_words_ids": [[5]]}),
        ("config.json", {"is_causal": False}),
        ("config.json", {"sliding_window": 128}),
        ("config.json", {"per_layer_config": {"0": {"rms_norm_eps": 1}}}),
        ("config.json", {"transformers_weights": "other.safetensors"}),
        ("config.json", {"compression_config": {"format": "pack-quantized"}}),
    ],
)
def test_a_key_that_is_not_honoured_is_refused_by_name(tmp_path, file, settings):
    assert f"{file}: {next(iter(settings))}" in refusal(write_model(tmp_path, {file: settings}))


def test_a_file_that_cannot_be_read_is_not_taken_for_absent(tmp_path):
    model = write_model(tmp_path, {})
    (model / "additional_chat_templates").symlink_to("additional_chat_templates")
    assert "symbolic links" in refusal(model)


def test_a_token_of_the_settings_can_be_sent_and_picked(launch, tmp_path):
    client = launch.serve(write_model(tmp_path, {SETTINGS: THINK})).client()
    sampling = {"temperature": 0, "logit_bias": {NEXT: 100}}
    reply = client.generate(text="<think>", max_tokens=2, sampling=sampling)
    assert (reply.token_ids, reply.text) == ([NEXT, NEXT], "<think><think>")
    assert list(client.tokenize(text="<think>").tokens) == [NEXT]


@pytest.mark.parametrize("file", [SETTINGS, "tokenizer.json"])
def test_a_token_without_a_row_stops_only_the_prompts_that_have_it(launch, file, tmp_path):
    model = checkpoints.write_checkpoint(tmp_path, vocab_size=NEXT)
    added = json.loads((model / "tokenizer.json").read_bytes())["added_tokens"]
    added.append(added[0] | {"id": NEXT, "content": "<pad>"})
    keys = {"pad_token": "<pad>"} if file == SETTINGS else {"added_tokens": added}
    client = launch.serve(add_files(model, {file: keys})).client()
    assert client.generate(chat=chat("Is <pad> text?"), max_tokens=1).token_ids
    with pytest.raises(grpc.RpcError, match=f"token id {NEXT}"):
        client.generate(text="<pad>")


def test_files_outside_the_fingerprint_move_it_only_with_the_logits(launch, tmp_path):
    def described(name, files, *flags):
        return describe(launch, write_model(tmp_path / name, files), *flags)

    plain = described("plain", {})
    idle = described(
        "idle", {"added_tokens.json": {"<|im_end|>": 2}, "hf_quant_config.json": NVFP4}
    )
    prompts = described("prompts", {FOR_TOOLS: "tools", "added_tokens.json": {"he": 300}})
    wider = described("wider", {"added_tokens.json": {"<think>": NEXT}})
    assert plain.fingerprint == idle.fingerprint == prompts.fingerprint != wider.fingerprint
    assert plain.extra_files_hash == idle.extra_files_hash == b"" != prompts.extra_files_hash
    assert wider.vocabulary == plain.vocabulary + 1


def test_random_weights_take_a_format_from_either_file(launch, tmp_path):
    def drawn(name, files):
        worker = launch.worker(write_model(tmp_path / name, files), "--random-weights")
        return Peer(worker).generate(request()).tokens

    in_config = drawn("config", {"config.json": {"quantization_config": NVFP4["quantization"]}})
    assert drawn("apart", {"hf_quant_config.json": NVFP4}) == in_config != drawn("plain", {})


def test_workers_whose_extra_files_differ_are_never_mixed(launch, tmp_path):
    def worker(text):
        return launch.worker(write_model(tmp_path / text, {FOR_TOOLS: text + "{{ tools }}"}))

    workers = {text: worker(text) for text in ("first", "second")}
    addresses = [server.address for server in workers.values()]
    scheduler = launch.scheduler(addresses, "--await-workers=1")
    client = scheduler.client()

    def prompt():
        return client.tokenize(chat=chat("Hello") | {"tools": ['{"name": "look"}']}).prompt

    def refused():
        return [
            status for status in client.workers() if "additional_chat_templates" in status.error
        ]

    (later,) = wait_until(refused, "one is refused", deadline=20)
    status = run("reprise", "status", f"--address={scheduler.address}")
    assert "additional_chat_templates" in status.stdout
    waiting, serving = sorted(workers, key=lambda text: workers[text].address != later.address)
    assert prompt().startswith(serving)

    workers[serving].kill()
    joined = (later.address, admin.WORKER_STATE_READY)
    wait_until(lambda: joined in [(w.address, w.state) for w in client.workers()], "it joins")
    assert prompt().startswith(waiting)


def plan(model):
    return run("reprise", "plan", f"--model={model}", "--gpu-memory=79")


def test_plan_sizes_a_format_that_only_its_own_file_names(tmp_path):
    def rows(name, files, suffix=""):
        folder = shutil.copytree(ROOT / "tests/bench/shapes/llama-3.1-8b", tmp_path / name)
        result = plan(add_files(folder, files) / suffix)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()[1:]

    expected = rows("config", {"config.json": {"quantization_config": {"quant_algo": "NVFP4"}}})
    assert rows("folder", {"hf_quant_config.json": NVFP4}) == expected
    assert rows("file", {"hf_quant_config.json": NVFP4}, "config.json") == expected
    only_kv = {"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}}
    assert rows("kv", {"hf_quant_config.json": only_kv}) == rows("plain", {}) != expected


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "MXFP8"}}),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4", "group_size": 32}}),
        ("quantize_config.json", {"bits": 3}),
        ("quant_config.json", {"w_bit": 3}),
        ("adapter_config.json", {"peft_type": "LORA"}),
        ("adapter_model.safetensors", ""),
    ],
)
def test_another_format_or_an_adapter_is_refused_by_name(tmp_path, file, content):
    model = write_model(tmp_path, {file: content})
    assert file in refusal(model)
    result = plan(model)
    assert result.returncode == 1 and file in result.stderr
