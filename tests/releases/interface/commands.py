"""Exit statuses, and what --json prints."""

import json
import signal
from pathlib import Path

from releases import tenants
from releases.interface.facts import Facts, Topics, of_json
from releases.service import Server, serving
from support.programs import run


def _of_run(*arguments: object, stdin: str = "", key: str = tenants.OPS) -> Facts:
    result = run(*arguments, stdin=stdin, env={"REPRISE_API_KEY": key, "HF_HUB_OFFLINE": "1"})
    facts = {f"the exit status is {result.returncode}"}
    if result.stdout.startswith("{"):
        facts |= of_json(json.loads(result.stdout))
    return facts


def _of_signal(model: Path, how: signal.Signals) -> Facts:
    with serving(model, "cpu") as server:
        return {f"the exit status is {server.stop(how)}"}


def observe(server: Server, model: Path, scratch: Path) -> Topics:
    trace, questions = scratch / "trace.jsonl", scratch / "questions.jsonl"
    request = {"timestamp": 0, "input_length": 600, "output_length": 2, "hash_ids": [0, 1]}
    trace.write_text(json.dumps(request) + "\n")
    questions.write_text(json.dumps({"turns": ["Hello", "Again"]}) + "\n")
    local, absent = f"--model={model}", f"--model={scratch / 'absent'}"
    service = f"--address={server.address}"
    bench = ["reprise", "bench", service, "--json", "--max-tokens=3"]
    topics = {
        "status --json": _of_run("reprise", "status", service, "--json"),
        "status with no admin's key": _of_run("reprise", "status", service, key=tenants.SHOP),
        "bench --json": _of_run(*bench, "--conversations=2", "--system-words=20", "--turns=2"),
        "bench --questions": _of_run(*bench, "--questions", questions),
        "bench --trace": _of_run(*bench, "--trace", trace),
        "simulate --json": _of_run("reprise", "simulate", "--trace", trace, "--json"),
        "tokenize": _of_run("reprise", "tokenize", local, stdin='{"prompt": "Hello"}'),
        "chat": _of_run(
            "reprise", "chat", service, "--max-tokens=3", stdin="Hello\n/check\n/new\n/quit\n"
        ),
        "verify": _of_run("reprise", "verify", service),
        "verify --model": _of_run("reprise", "verify", local, "--device=cpu", "--threads=2"),
        "plan": _of_run("reprise", "plan", local, "--gpu-memory", 79),
        "pull of what is not to be had": _of_run("reprise", "pull", "absent/absent"),
        "serve of no model": _of_run("reprise", "serve", absent, "--grpc-port=0", "--http-port=0"),
        "serve and SIGTERM": _of_signal(model, signal.SIGTERM),
        "serve and SIGINT": _of_signal(model, signal.SIGINT),
        "an unknown command": _of_run("reprise", "absent"),
    }
    topics = {f"reprise: {name}": facts for name, facts in topics.items()}
    for name in ("reprise", "reprise-worker", "reprise-scheduler"):
        for flag in ("--help", "--version", "--absent"):
            topics[f"{name}: {flag}"] = _of_run(name, flag)
    return topics
