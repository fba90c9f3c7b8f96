"""Requests far over each limit, to a scheduler that would die if it took much memory for one."""

import re
import resource
from pathlib import Path

import pytest
from support import excess
from support.checkpoints import write_text_files
from support.client import chat
from support.http_client import COMPLETIONS, fetch
from support.programs import wait_until
from tokenizers import Tokenizer

MEMORY_CAP = 512 << 20
CPU_SECONDS = 10  # For runaway work only: tests/bench/limits_bench.py has the real figures.
NEIGHBOUR = {"chat": chat("Hello"), "max_tokens": 4, "sampling": {"seed": 1}}


@pytest.fixture(scope="module")
def worker(stand_in_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_text_files(folder, excess.TEMPLATE)
    return stand_in_for_module(folder, max_context=excess.CONTEXT)


def cap_memory(pid):
    """Lets it allocate MEMORY_CAP beyond what it has."""
    kibibytes = re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    cap = (int(kibibytes) << 10) + MEMORY_CAP
    resource.prlimit(pid, resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))


@pytest.fixture(scope="module")
def server(launch_for_module, worker):
    return launch_for_module.scheduler([worker], "--warm-ahead=false")


@pytest.mark.parametrize("name", excess.EXCESSES)
def test_a_request_over_a_limit_is_refused_by_name_under_a_memory_cap(server, worker, name):
    digest = server.client().generate(**NEIGHBOUR).digest
    served, cpu_seconds = len(worker.requests), server.cpu_seconds()
    cap_memory(server.process.pid)

    case = excess.EXCESSES[name]
    code, message = case.send(server)
    assert code == case.code, message
    assert case.words in message
    assert len(message) < 300
    assert server.cpu_seconds() - cpu_seconds < CPU_SECONDS
    assert len(worker.requests) == served
    assert server.client().generate(**NEIGHBOUR).digest == digest


def test_an_answer_too_large_to_send_whole_is_given_up(launch, stand_in, tmp_path):
    write_text_files(tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_tokens([long_token := "x" * 100_000])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    worker = stand_in(tmp_path, vocabulary=tokenizer.get_vocab_size(), slots=2)
    worker.script = [tokenizer.token_to_id(long_token)] * 100
    server = launch.scheduler([worker], f"--max-unread-bytes={16 << 20}")
    cap_memory(server.process.pid)

    answer = fetch(server, COMPLETIONS, {"prompt": "a", "max_tokens": 100, "n": 128})
    assert (answer.status, answer.error["code"]) == (413, "request_too_large")
    assert f"limit of {128 << 20} bytes" in answer.error["message"]


def test_the_memory_of_large_requests_goes_back_to_the_system(launch, worker):
    server = launch.scheduler([worker])
    server.client().generate(**NEIGHBOUR)
    before = server.resident_bytes()
    for name in ("gRPC: stop strings", "HTTP: tool calls", "gRPC: template steps"):
        excess.EXCESSES[name].send(server)
    assert server.resident_bytes(peak=True) > before + (100 << 20)
    wait_until(lambda: server.resident_bytes() < before + (24 << 20), "it has been given back")
