"""Line editing, watching, a template and names of one's own, and vLLM's flags."""

import contextlib
import json
import os
import pty
import re
import subprocess
import termios

import pytest
from support.checkpoints import write_checkpoint
from support.client import chat
from support.http_client import CHAT, fetch
from support.programs import DEADLINE, ROOT, program, run, wait_until
from support.protos import admin
from support.rpc_errors import fails_with

TEMPLATE = "{% for turn in messages %}[{{ turn.content }}]\n{% endfor %}Go:"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """As Notepad would save it."""
    path = tmp_path_factory.mktemp("template") / "own.jinja"
    path.write_text(TEMPLATE, encoding="utf-8-sig", newline="\r\n")
    return path


@pytest.fixture(scope="module")
def service(launch_for_module, tiny_model, template):
    return launch_for_module.serve(tiny_model, f"--chat-template={template}", "--model-aliases=a,b")


def test_a_template_of_ones_own_is_the_same_as_one_in_the_model(
    launch, service, tiny_model, template, tmp_path
):
    write_checkpoint(tmp_path / "tiny", chat_template=TEMPLATE)
    request = {"chat": chat("Hi"), "max_tokens": 4, "sampling": {"seed": 1}}
    own, built_in = (
        s.client().generate(**request) for s in (service, launch.serve(tmp_path / "tiny"))
    )
    assert (own.start.fingerprint, own.digest) == (built_in.start.fingerprint, built_in.digest)
    assert own.start.fingerprint not in launch.worker(tiny_model).log
    assert service.client().tokenize(chat=chat("Hi")).prompt == "[Hi]\nGo:"

    body = json.dumps(chat("Hi"))
    shown = run(
        "reprise", "tokenize", f"--model={tiny_model}", f"--chat-template={template}", stdin=body
    )
    assert json.loads(shown.stdout)["prompt"] == "[Hi]\nGo:"


@pytest.mark.parametrize(("text", "complaint"), [(None, "cannot open"), (" \n", "is empty")])
def test_a_template_that_is_missing_or_empty_is_refused(tiny_model, tmp_path, text, complaint):
    if text:
        (tmp_path / "t").write_text(text)
    flags = [
        f"--model={tiny_model}",
        "--device=cpu",
        "--grpc-port=0",
        f"--chat-template={tmp_path}/t",
    ]
    result = run("reprise-worker", *flags)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


def test_chat_has_line_editing_and_history(service):
    keyboard, terminal = pty.openpty()
    command = [
        program("reprise"),
        "chat",
        f"--address={service.address}",
        "--max-tokens=1",
        "--seed=1",
    ]
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, keyboard)
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "LC_ALL": "C"}
        chatting = stack.enter_context(
            subprocess.Popen(command, stdin=terminal, stdout=terminal, env=environment)
        )
        stack.callback(chatting.kill)
        os.close(terminal)

        def enter(keys):
            """Returns what is shown before the next prompt."""
            os.write(keyboard, keys.encode())
            shown = b""
            while not shown.endswith(b"\r\n\r\n> "):
                shown += os.read(keyboard, 4096)
            wait_until(lambda: not termios.tcgetattr(keyboard)[3] & termios.ICANON, "it reads keys")
            return shown.decode(errors="replace")

        up, left, home = "\x1b[A", "\x1b[D", "\x01"
        enter("")
        edited = enter(f"ür{left}{left}f{home}né \n")
        enter("/new\n")
        recalled = enter(f"{up}{up}\n")
        os.write(keyboard, b"\x04")
        assert chatting.wait(DEADLINE) == 0
    digest = (
        service.client().generate(chat=chat("né für"), max_tokens=1, sampling={"seed": 1}).digest
    )
    assert digest[:16] in edited
    assert digest[:16] in recalled


def test_a_watch_follows_the_workers_and_outlasts_the_service(launch, tiny_model):
    worker = launch.worker(tiny_model)
    scheduler = launch.scheduler([worker])
    address = f"--address={scheduler.address}"
    with subprocess.Popen(
        [program("reprise"), "status", "--watch", "--json", address], stdout=subprocess.PIPE
    ) as watch:
        try:
            frames = map(json.loads, watch.stdout)
            assert next(frames)["workers"][0]["state"] == "WORKER_STATE_READY"
            assert (
                run("reprise", "admin", address, "drain", worker.address, "--yes").returncode == 0
            )
            assert any(frame["workers"][0]["state"] == "WORKER_STATE_DRAINING" for frame in frames)
            scheduler.kill()
            assert any("error" in frame for frame in frames)
        finally:
            watch.kill()


def test_a_worker_that_is_stopping_cannot_be_undrained(launch, tiny_model):
    worker = launch.worker(tiny_model, "--threads=1")
    client = launch.scheduler([worker]).client()
    # These keep it from exiting.
    replies = [client.stream(text="Hi", max_tokens=4000, ignore_eos=True) for _ in range(32)]
    wait_until(lambda: (w := client.workers()[0]).running + w.waiting > 16, "it is busy")
    worker.process.terminate()
    wait_until(lambda: client.workers()[0].state == admin.WORKER_STATE_DRAINING, "it drains")
    with fails_with("FAILED_PRECONDITION", "told to stop"):
        client.admin.UndrainWorker(admin.UndrainWorkerRequest(worker=worker.address))
    for reply in replies:
        reply.cancel()


def rows_of_the_guide(section):
    text = (ROOT / "docs/guides/from-vllm.md").read_text().split(f"## {section}")[1]
    rows = re.findall(r"^\| (`.+?) \| (.+?) \|", text.split("\n## ")[0], re.M)
    assert rows
    return rows


def test_the_fields_and_routes_that_the_guide_calls_missing_are_refused(service):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    for fields, _ in rows_of_the_guide("Request fields"):
        for field in re.findall("`(.+?)`", fields):
            assert fetch(service, CHAT, body | {field: 2}).error["param"] == field
    for routes, _ in rows_of_the_guide("Routes"):
        for route in re.findall("`(.+?)`", routes):
            assert fetch(service, route, body).error["code"] == "unknown_url"


def test_each_of_vllms_flags_gets_the_advice_of_the_guide():
    rows = rows_of_the_guide("Flags")
    known = re.findall(r'\{"(-[\w-]+)"', (ROOT / "common/flags/vllm_flags.cc").read_text())
    assert {flag for theirs, _ in rows for flag in re.findall("`(.+?)`", theirs)} == set(known)
    offered = run("reprise", "serve", "--help").stdout + run("reprise-worker", "--help").stdout
    for theirs, ours in rows:
        for flag in re.findall("`(.+?)`", theirs):
            result = run("reprise", "serve", "--model=m", flag, "1")
            assert (result.returncode, "it is vLLM's" in result.stderr) == (2, True), result.stderr
            advised = re.findall(r"Reprise's.* is (--[\w-]+)", result.stderr)
            assert advised == re.findall(r"^`(--[\w-]+)", ours), flag
            assert all(f"  {name} " in offered for name in advised), flag


def test_vllms_other_spellings_are_understood():
    assert "is --max-context" in run("reprise-worker", "--max_model_len=8").stderr
    assert "is --prefix-cache" in run("reprise", "serve", "--no-enable-prefix-caching").stderr
    assert "it is vLLM's" in run("reprise", "serve", "--compilation-config.mode=3").stderr
    assert "given with --model" in run("reprise", "serve", "Qwen/Qwen3-8B").stderr
