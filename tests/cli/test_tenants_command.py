"""`reprise tenants`, and flags whose value is empty."""

import hashlib
import json
import re

import pytest
from support.programs import run
from support.tenants import write_tenants


def new_key():
    result = run("reprise", "tenants", "new-key")
    assert result.returncode == 0, result.stderr
    return dict(line.split() for line in result.stdout.splitlines())


def test_a_new_key_opens_a_service_whose_file_has_its_hash(launch, tiny_model, tmp_path):
    made, other = new_key(), new_key()
    assert made["key_sha256"] == hashlib.sha256(made["key"].encode()).hexdigest()
    flag = write_tenants(tmp_path / "t", ops={"key_sha256": made["key_sha256"], "admin": True})
    address = f"--address={launch.serve(tiny_model, flag).address}"
    assert run("reprise", "status", address, f"--api-key={made['key']}").returncode == 0
    assert "not known" in run("reprise", "status", address, f"--api-key={other['key']}").stderr


def test_check_lists_the_tenants(tmp_path):
    write_tenants(
        tmp_path / "t",
        ops={"admin": True, "requests_per_minute": 6, "max_tokens": 7, "models": ["m"]},
        shop={"key_sha256": [], "weight": 2.5, "tokens_per_minute": 2000.0},
        unset={"key_sha256": hashlib.sha256(b"").hexdigest()},
    )
    result = run("reprise", "tenants", "check", tmp_path / "t")
    assert result.returncode == 0
    assert [line.split() for line in result.stdout.splitlines()[1:4]] == [
        ["ops", "1", "yes", "1", "-", "-", "-", "6", "7", "m"],
        ["shop", "0", "no", "2.5", "-", "-", "2,000", "-", "-", "-"],
        ["unset", "0", "no", "1", "-", "-", "-", "-", "-", "-"],
    ]
    assert '"unset" has the hash of the empty key' in result.stdout


def test_check_names_a_mistake_and_never_shows_a_key(tmp_path):
    key = new_key()["key"]
    for fields, complaint in [
        ({"weight": "3"}, "tenants[0].weight"),
        ({"max_queued": 2.5}, "tenants[0].max_queued"),
        ({"key_sha256": key}, "tenants[0].key_sha256"),
    ]:
        (tmp_path / "t").write_text(json.dumps({"tenants": [{"name": "a"} | fields]}))
        result = run("reprise", "tenants", "check", tmp_path / "t")
        assert (result.returncode, result.stdout) == (1, "")
        assert complaint in result.stderr and key not in result.stderr
    assert run("reprise", "tenants", "check", tmp_path / "absent").returncode == 1


@pytest.mark.parametrize("arguments", [[], ["check"], ["chek", "t"], ["new-key", "ops"]])
def test_a_mistake_on_the_command_line_exits_with_2(arguments):
    assert run("reprise", "tenants", *arguments).returncode == 2


FREE_TEXT = {"--model-name"}


@pytest.mark.parametrize(
    "command", ["reprise serve", "reprise-scheduler", "reprise-worker", "reprise status"]
)
def test_an_empty_value_is_refused_unless_it_is_free_text(command):
    usage = run(*command.split(), "--help").stdout
    flags = re.findall(r"^  (--[\w-]+) (?:PATH|VALUE)", usage, re.MULTILINE)
    assert any("tls-cert" in flag for flag in flags)
    for flag in flags:
        # With --version, a program that takes the value exits at once.
        result = run(*command.split(), flag, "", "--version")
        assert result.returncode == (0 if flag in FREE_TEXT else 2), flag
        assert flag in FREE_TEXT or f"{flag} cannot be ''" in result.stderr
