"""The real programs, and clients that know only what a release published.

support.servers would not do: its client is generated from the present protos, by a compiler that a
machine need not have in order to record.
"""

import contextlib
import http.client
import json
import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from support.programs import DEADLINE, program

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
FREE_PORTS = ["--grpc-port=0", "--http-port=0"]

Json = dict[str, Any]


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    log: Path
    grpc_port: int
    http_port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.grpc_port}"

    def fetch(self, path: str, body: Json | None = None, key: str = "", **headers: str) -> Response:
        """A POST of `body`; without one, a GET."""
        if key:
            headers["Authorization"] = f"Bearer {key}"
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=DEADLINE)
        with contextlib.closing(connection):
            if body is None:
                connection.request("GET", path, headers=headers)
            else:
                headers["Content-Type"] = "application/json"
                connection.request("POST", path, json.dumps(body).encode(), headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())

    def complete(self, body: Json, key: str = "") -> Any:
        response = self.fetch(CHAT if "messages" in body else COMPLETIONS, body, key)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(DEADLINE)


@contextlib.contextmanager
def running(name: str, *arguments: object) -> Iterator[Server]:
    """A server that has reported ready. What remains of it is killed afterwards."""
    reader, writer = os.pipe()
    with tempfile.NamedTemporaryFile() as log, open(reader) as ready:
        with open(writer):
            process = subprocess.Popen(
                [program(name), *map(str, arguments), f"--ready-fd={writer}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                process_group=0,
            )
        try:
            line = ready.readline() if select.select([ready], [], [], DEADLINE)[0] else ""
            ports = re.fullmatch(r"ready grpc-port=(\d+) http-port=(\d+)( .*)?\n", line)
            assert ports, f"{process.args!r} reported {line!r} in place of being ready"
            yield Server(process, Path(log.name), int(ports[1]), int(ports[2]))
        except Exception as error:
            error.add_note(Path(log.name).read_text(errors="replace")[-3000:])
            raise
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def worker_flags(model: Path, device: str) -> list[str]:
    """Small enough that many workers fit on one machine."""
    return [f"--model={model}", f"--device={device}", "--threads=2", "--kv-cache-tokens=8192"]


def serving(model: Path, device: str, *flags: object) -> contextlib.AbstractContextManager[Server]:
    return running("reprise", "serve", *FREE_PORTS, *worker_flags(model, device), *flags)


@contextlib.contextmanager
def started_apart(
    worker_arguments: list[str], scheduler_arguments: list[str]
) -> Iterator[tuple[Server, Server]]:
    """A worker that serves its metrics, and a scheduler in front of it."""
    with running(
        "reprise-worker", "--grpc-port=0", "--metrics-port=0", *worker_arguments
    ) as worker:
        flags = [*FREE_PORTS, f"--worker-addresses={worker.address}", "--await-workers=1"]
        with running("reprise-scheduler", *flags, *scheduler_arguments) as scheduler:
            yield worker, scheduler


def channel_to(server: Server) -> grpc.Channel:
    return grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])


class GrpcClient:
    """Calls a scheduler as a program would that was compiled against `descriptors`."""

    def __init__(self, server: Server, descriptors: Path) -> None:
        self._server = server
        self._pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file:
            self._pool.Add(file)

    def call(self, name: str, key: str, /, **fields: object) -> list[Json]:
        """The messages that answer a method such as "Admin.ListWorkers". Raises grpc.RpcError."""
        method = self._pool.FindMethodByName(f"reprise.v1.{name}")
        request = message_factory.GetMessageClass(method.input_type)(**fields)
        parse = message_factory.GetMessageClass(method.output_type).FromString
        with channel_to(self._server) as channel:
            # On the wire, a single answer is a stream of one.
            start = channel.unary_stream(f"/{method.containing_service.full_name}/{method.name}")
            metadata = [("authorization", f"Bearer {key}")]
            return [
                json_format.MessageToDict(parse(answer), preserving_proto_field_name=True)
                for answer in start(request.SerializeToString(), DEADLINE, metadata)
            ]
