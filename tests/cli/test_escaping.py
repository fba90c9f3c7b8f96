"""Names that hold control characters, wherever they are shown."""

import json
import subprocess
import unicodedata

import pytest
from support.http_client import fetch
from support.programs import DEADLINE, program, wait_until
from support.stand_in_worker import StandInWorker
from support.tenants import write_tenants

NAME = "a\x1b[2J\r\x9b\x7f\u202ez"
SHOWN = r"a\u001b[2J\r\u009b\u007f\u202ez"


def expect_escaped(text, times=1):
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Cf")} <= {"\n"}
    assert text.count(SHOWN) >= times, text


def output_of(*arguments):
    """As bytes arrive: text mode would turn a carriage return into a line break."""
    command = [program("reprise"), *arguments]
    result = subprocess.run(command, input=b"", capture_output=True, timeout=DEADLINE)
    return (result.stdout + result.stderr).decode()


@pytest.fixture(scope="module")
def address(launch_for_module, tiny_model):
    worker = StandInWorker(tiny_model, model=NAME, device=NAME)
    yield f"--address={launch_for_module.scheduler([worker]).address}"
    worker.stop()


@pytest.mark.parametrize(
    ("command", "times"),
    [("status", 2), ("verify", 1), ("chat --model=other", 1), ("bench --model=other", 1)],
)
def test_commands_escape_a_models_and_a_devices_name(address, command, times):
    expect_escaped(output_of(*command.split(), address), times)


def test_status_as_json_keeps_the_name(address):
    assert json.loads(output_of("status", "--json", address))["workers"][0]["model"] == NAME


def test_verifying_a_model_and_a_usage_error_escape_it(tiny_model):
    flags = [f"--model={tiny_model}", "--device=cpu", "--threads=1"]
    expect_escaped(output_of("verify", *flags, f"--model-name={NAME}"))
    expect_escaped(output_of("status", f"--json={NAME}"))


def test_checking_a_tenants_file_escapes_names_and_fields(tmp_path):
    for fields in ({"name": NAME}, {NAME: 1}):
        write_tenants(tmp_path / "t", a=fields)
        expect_escaped(output_of("tenants", "check", tmp_path / "t"))


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_logs_and_metrics_escape_a_tenants_name(launch, tiny_model, tmp_path, log_format):
    tenants = write_tenants(tmp_path / "t", a={"name": NAME, "admin": True})
    server = launch.serve(tiny_model, tenants, f"--model-name={NAME}", f"--log-format={log_format}")
    request_id = server.client("a-key").generate(text="Hi", max_tokens=1).start.request_id
    wait_until(lambda: request_id in server.log, "the request is logged")
    expect_escaped(server.log_path.read_bytes().decode(), times=2)
    if log_format == "json":
        assert NAME in [json.loads(line).get("tenant") for line in server.log.splitlines()]
    metrics = fetch(server, "/metrics", authorization="Bearer a-key").text
    expect_escaped(metrics.replace("\\\\", "\\"))  # The format doubles a backslash.
