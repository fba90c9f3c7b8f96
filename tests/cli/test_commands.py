"""The commands other than `serve`, `demo` and `bench`."""

import contextlib
import hashlib
import json
import os
import pty
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import pytest
from support.checkpoints import tiny_config, write_checkpoint
from support.client import chat
from support.programs import DEADLINE, ROOT, free_port, program, run
from support.protos import inference, inference_grpc
from tokenizers import Tokenizer


@pytest.fixture(scope="module")
def service(launch_for_module, tiny_model):
    return launch_for_module.serve(tiny_model, "--workers=2", "--threads=1")


class FakeService(inference_grpc.InferenceServicer):
    """Subclasses add Generate."""

    def ListModels(self, request, context):
        model = {"name": "m", "max_context": 999, "vocabulary": 9, "chunk_tokens": 16}
        return inference.ListModelsResponse(models=[model])

    @contextlib.contextmanager
    def running(self):
        server = grpc.server(ThreadPoolExecutor(4))
        inference_grpc.add_InferenceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"--address=127.0.0.1:{port}"
        finally:
            server.stop(0)


def commands():
    return re.findall(r"^  (\w+) ", run("reprise", "--help").stdout, re.MULTILINE)


def test_the_manual_names_every_command_and_flag():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    assert "serve" in commands()
    for command in commands():
        assert f"## `reprise {command}" in manual
        flags = re.findall(r"^  (--[\w-]+)", run("reprise", command, "--help").stdout, re.MULTILINE)
        assert "--help" in flags
        assert [flag for flag in flags if not re.search(f"`{flag}[` ]", manual)] == []


def test_a_misspelt_command_gets_a_suggestion():
    result = run("reprise", "serv")
    assert result.returncode == 2
    assert "did you mean 'serve'?" in result.stderr


def test_the_command_needs_no_cuda():
    libraries = subprocess.check_output(["ldd", program("reprise")], text=True)
    assert "libgrpc" in libraries
    assert not re.search("libcuda|libcublas|libnccl", libraries)


@pytest.mark.parametrize("command", ["chat", "status", "verify"])
def test_without_a_service_it_says_how_to_start_one(command):
    result = run("reprise", command, f"--address=127.0.0.1:{free_port()}")
    assert result.returncode == 1
    assert "reprise serve" in result.stderr


def chat_with(service, lines, *flags):
    return run("reprise", "chat", f"--address={service.address}", *flags, stdin=lines)


def test_chat_keeps_a_history_and_shows_what_was_cached(service):
    long = "Tell me a short story about a river. " * 12
    result = chat_with(service, f"{long}\nGo on.\n/check\n/new\nHi\n/quit\nHi\n", "--max-tokens=8")
    assert result.returncode == 0, result.stderr
    turns = re.findall(r"(\d+) of (\d+) prompt tokens cached · first token \d", result.stdout)
    first, second, check, fresh = ((int(cached), int(total)) for cached, total in turns)
    assert first[0] == 0 < second[0] < second[1]
    assert check == (0, second[1])
    assert fresh[1] < first[1] < second[1]
    assert "The same answer" in result.stdout


def test_chat_reads_a_bom_and_crlf_like_a_clean_file(service):
    def digests(lines):
        printed = chat_with(service, lines, "--max-tokens=8", "--seed=1").stdout
        return re.findall(r"digest (\w+)", printed)

    assert len(digests("Hi\nAgain\n")) == 2
    assert digests("\ufeffHi\r\nAgain\r\n") == digests("Hi\nAgain\n")


def test_chat_in_a_pipe_fails_with_the_services_error(service):
    result = chat_with(service, "Hi\n", "--top-p=7")
    assert result.returncode == 1
    assert "top_p" in result.stderr


class EndlessService(FakeService):
    def Generate(self, request, context):
        while True:
            yield inference.GenerateResponse(delta={"token_ids": [1], "text": "la\x1b "})


def test_at_a_terminal_chat_survives_an_error_and_an_interrupt():
    keyboard, terminal = pty.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, keyboard)
        stack.callback(os.close, terminal)
        command = [program("reprise"), "chat", stack.enter_context(EndlessService().running())]
        chatting = stack.enter_context(
            subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE)
        )
        stack.callback(chatting.kill)

        def read_until(expected):
            shown = b""
            while expected not in shown:
                shown += (more := chatting.stdout.read1())
                assert more, shown

        os.write(keyboard, b"/check\n")
        read_until(b"no turn to check yet\n\n> ")
        os.write(keyboard, b"Hello\n")
        read_until(b"la la ")  # Without the escape character.
        chatting.send_signal(signal.SIGINT)
        read_until(b"the turn is dropped")
        os.write(keyboard, b"/quit\n")
        assert chatting.wait(DEADLINE) == 0


def test_status_lists_the_workers(service):
    addresses = [worker.address for worker in service.client().workers()]
    table = run("reprise", "status", f"--address={service.address}").stdout
    assert all(re.search(rf"{address} +ready +CPU", table) for address in addresses)
    assert "Workers ready: 2 of 2" in table
    listed = json.loads(run("reprise", "status", f"--address={service.address}", "--json").stdout)
    assert [worker["address"] for worker in listed["workers"]] == addresses


def test_a_key_comes_from_the_environment(launch, tiny_model, tmp_path):
    tenant = {"name": "a", "key_sha256": hashlib.sha256(b"secret").hexdigest(), "admin": True}
    (tmp_path / "tenants.json").write_text(json.dumps({"tenants": [tenant]}))
    server = launch.serve(tiny_model, f"--tenants={tmp_path}/tenants.json")
    status = ("reprise", "status", f"--address={server.address}")
    assert "REPRISE_API_KEY" in run(*status, env={"REPRISE_API_KEY": ""}).stderr
    assert run(*status, env={"REPRISE_API_KEY": "secret"}).returncode == 0


def test_verify_passes_a_service_and_really_hits_its_cache(service):
    result = run("reprise", "verify", f"--address={service.address}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^  warm +10 +[1-9]\d+ +equal", result.stdout, re.MULTILINE)
    assert re.search(r"batched, cold +10 +0 +equal", result.stdout)
    assert re.search(r"constrained +10 +[1-9]\d+ +equal", result.stdout)


class InexactService(FakeService):
    """Its tokens are always the same, but the cache changes the logits of one prompt."""

    def Generate(self, request, context):
        length = len(request.tokens.ids)
        digest = "bad" if length == 17 and not request.bypass_cache else "good"
        yield inference.GenerateResponse(delta={"token_ids": [1]})
        yield inference.GenerateResponse(finish={"digest": digest, "prompt_tokens": length})


def test_verify_fails_a_service_whose_cache_changes_a_digest():
    with InexactService().running() as address:
        result = run("reprise", "verify", address)
    assert result.returncode == 1
    assert "warm: a prompt of 17 tokens" in result.stdout
    assert re.search(r"batched, cold .* equal", result.stdout)


class UnconstrainedService(FakeService):
    """Fails every constrained request in one way."""

    def __init__(self, code, message):
        self.failure = grpc.StatusCode[code], message

    def ListModels(self, request, context):
        listing = super().ListModels(request, context)
        listing.models[0].accepts_text = True
        return listing

    def Generate(self, request, context):
        if request.HasField("constraint"):
            context.abort(*self.failure)
        yield inference.GenerateResponse(finish={"digest": "good"})


@pytest.mark.parametrize(
    ("code", "message", "status"),
    [
        ("INVALID_ARGUMENT", "ignore_eos leaves no id that could end a reply", 0),
        ("UNAVAILABLE", "it takes one that holds 9 tokens and honours constraint", 0),
        ("INVALID_ARGUMENT", "the constraint is too ambiguous", 1),
        ("UNAVAILABLE", "the worker went away", 1),
    ],
)
def test_verify_skips_constraints_only_where_a_service_has_none(code, message, status):
    with UnconstrainedService(code, message).running() as address:
        result = run("reprise", "verify", address)
    assert result.returncode == status, result.stderr
    assert ("Constrained replies were not tested" in result.stdout) == (status == 0)


def test_verify_with_a_model_needs_no_service(tiny_model, tmp_path):
    result = run("reprise", "verify", "--model", tiny_model, "--device=cpu", "--threads=1")
    assert result.returncode == 0, result.stderr
    assert "Every bit is the same" in result.stdout
    assert run("reprise", "verify", f"--model={tmp_path}").returncode == 1


class SmallHub(BaseHTTPRequestHandler):
    """Has one model. Downloading itself is tested with the hub's client."""

    def do_GET(self):
        names = ["config.json", "model.safetensors"]
        listing = {"sha": "a" * 40, "siblings": [{"rfilename": name} for name in names]}
        body = json.dumps(listing if self.path.startswith("/api/") else tiny_config()).encode()
        self.send_response(200 if "owner/model" in self.path else 404)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


def test_pull_prints_the_folder_that_it_filled(tmp_path):
    with HTTPServer(("127.0.0.1", 0), SmallHub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": ""}

        def pull(*flags):
            folder = Path(run("reprise", "pull", "owner/model", *flags, env=env).stdout.strip())
            return sorted(file.name for file in folder.iterdir())

        assert pull("--no-weights") == ["config.json"]
        assert pull() == ["config.json", "model.safetensors"]
        missing = run("reprise", "pull", "owner/other", env=env)
        hub.shutdown()
    assert missing.returncode == 1
    assert "owner/other" in missing.stderr


def tokenize(model, body):
    text = body if isinstance(body, str) else json.dumps(body)
    return run("reprise", "tokenize", "--model", model, stdin=text)


def test_tokenize_takes_and_returns_the_templates_date(tmp_path):
    model = write_checkpoint(tmp_path, chat_template="{{ strftime_now('%d %b %Y') }}")
    body = {"messages": [{"role": "user", "content": "Hi"}], "template_date": "2031-02-03"}
    printed = json.loads(tokenize(model, body).stdout)
    assert (printed["prompt"], printed["template_date"]) == ("03 Feb 2031", "2031-02-03")


def test_tokenize_needs_no_weights(tiny_model, tmp_path):
    for file in tiny_model.iterdir():
        if file.suffix != ".safetensors":
            (tmp_path / file.name).write_bytes(file.read_bytes())
    prompt = "<|im_start|>user\nCaf\u00e9?<|im_end|>\n<|im_start|>assistant\n"
    tokens = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(prompt).ids
    saved = "\ufeff" + json.dumps(chat("Caf\u00e9?"), indent=1).replace("\n", "\r\n")
    for body in (chat("Caf\u00e9?"), saved, {"prompt": prompt}, {"prompt": tokens}):
        assert json.loads(tokenize(tmp_path, body).stdout) == {"prompt": prompt, "tokens": tokens}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "not valid JSON"),
        ([], "must be a JSON object"),
        ({}, "neither"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"prompt": [99999]}, "99999"),
    ],
)
def test_tokenize_names_what_is_wrong(tiny_model, body, message):
    result = tokenize(tiny_model, body)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
