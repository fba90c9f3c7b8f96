"""Servers whose standard error is a pipe that nobody reads."""

import json
import os
import re
import select
import signal

import grpc
import pytest
from support.http_client import fetch
from support.programs import DEADLINE, program, wait_until

FREE_PORTS = ["--grpc-port=0", "--http-port=0"]


class UnreadPipe:
    """Its writers are started through a shell, which makes it their standard error."""

    def __init__(self, path):
        os.mkfifo(path)
        self._path = path
        self._reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.text = ""

    def start(self, launch, name, *arguments):
        return launch.start("sh", "-c", 'exec "$@" 2>"$0"', self._path, program(name), *arguments)

    def fill(self):
        writer = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK)
        with pytest.raises(BlockingIOError):
            while True:
                os.write(writer, b"\n")
        os.close(writer)

    def read(self):
        """Takes what is there. False once every writer has gone."""
        while select.select([self._reader], [], [], 0)[0]:
            if not (more := os.read(self._reader, 1 << 20)):
                return False
            self.text += more.decode()
        return True

    def lines(self):
        return [json.loads(line) for line in self.text.split("\n")[:-1] if line]

    def close(self):
        os.close(self._reader)


@pytest.fixture
def pipe(tmp_path):
    pipe = UnreadPipe(tmp_path / "stderr")
    yield pipe
    pipe.close()


def worker_flags(model):
    return [f"--model={model}", "--device=cpu", "--threads=1", "--kv-cache-tokens=4096"]


def dropped(server, kind):
    text = fetch(server, "/metrics").text
    return float(re.search(rf"^reprise_{kind}_log_lines_dropped_total (\S+)", text, re.M)[1])


def send_requests(client, count):
    return [client.generate(text="Hi", max_tokens=1).start.request_id for _ in range(count)]


def test_serving_goes_on_and_every_line_is_written_or_counted(launch, tiny_model, pipe):
    flags = [*worker_flags(tiny_model), *FREE_PORTS]
    server = pipe.start(launch, "reprise", "serve", *flags)
    client, sent = server.client(), []
    pipe.fill()
    while not sent or dropped(server, "scheduler") == 0:
        sent += send_requests(client, 100)

    def gaps():
        pipe.read()
        sent.extend(send_requests(client, 1))
        return [line["lines"] for line in pipe.lines() if "were dropped" in line["message"]]

    wait_until(gaps, "the gap is reported")
    count = dropped(server, "scheduler")
    server.process.terminate()
    wait_until(lambda: not pipe.read(), "every process has ended")
    assert server.process.wait(DEADLINE) == 0
    assert sum(line.get("lines", 0) for line in pipe.lines()) == count
    assert len(set(sent) - {line.get("request_id") for line in pipe.lines()}) == count


def test_serve_replaces_a_worker_and_exits(launch, tiny_model, pipe):
    server = pipe.start(launch, "reprise", "serve", *worker_flags(tiny_model), *FREE_PORTS)
    pipe.read()
    worker = next(line["pid"] for line in pipe.lines() if line.get("child") == "worker 0")
    pipe.fill()
    os.kill(worker, signal.SIGKILL)

    def answers():
        try:
            return send_requests(server.client(), 1)
        except grpc.RpcError:
            return False

    wait_until(answers, "the worker is replaced")
    assert server.stop() == 0


def test_a_worker_counts_the_lines_that_its_libraries_would_write(launch, tiny_model, pipe):
    flags = [*worker_flags(tiny_model), "--grpc-port=0", "--metrics-port=0"]
    worker = pipe.start(launch, "reprise-worker", *flags)
    pipe.fill()
    not_utf8 = b"\x0a\x01\xff"  # In the request's first field. Protobuf logs that.
    with grpc.insecure_channel(worker.address, [("grpc.enable_http_proxy", 0)]) as channel:
        generate = channel.unary_stream("/reprise.v1.Worker/Generate")
        for _ in range(1000):
            with pytest.raises(grpc.RpcError) as error:
                next(generate(not_utf8, timeout=DEADLINE))
            assert error.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    assert dropped(worker, "worker") > 0
    assert send_requests(launch.scheduler([worker]).client(), 1)
    assert worker.stop() == 0
