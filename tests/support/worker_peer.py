"""Speaks to a reprise-worker as a scheduler does."""

import re
import urllib.request
from dataclasses import dataclass, field

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.programs import DEADLINE
from support.protos import worker as pb
from support.protos import worker_grpc


def request(prompt_tokens=70, first=0, max_tokens=8, **fields):
    sampling = pb.ResolvedSampling(temperature=1, top_p=1, repetition_penalty=1, seed=7)
    prompt = [(first + i) % 200 for i in range(prompt_tokens)]
    defaults = {"prompt": prompt, "sampling": sampling, "max_tokens": max_tokens}
    return pb.WorkerGenerateRequest(**defaults | fields)


@dataclass
class Reply:
    cached_tokens: int | None = None
    tokens: list = field(default_factory=list)
    finished: object = None

    @property
    def ids(self):
        return [token.id for token in self.tokens]


def read(stream):
    reply = Reply()
    for message in stream:
        assert reply.finished is None
        if message.HasField("admitted"):
            assert reply.cached_tokens is None
            reply.cached_tokens = message.admitted.cached_tokens
        elif message.HasField("finished"):
            reply.finished = message.finished
        reply.tokens += message.picked.tokens
    assert reply.finished is not None
    return reply


class Peer:
    def __init__(self, server, options=()):
        self.server = server
        self.channel = grpc.insecure_channel(server.address, options)
        self.stub = worker_grpc.WorkerStub(self.channel)

    def start(self, message, timeout=DEADLINE):
        return self.stub.Generate(message, timeout=timeout)

    def generate(self, message):
        return read(self.start(message))

    def metrics(self):
        """Each series's value, by its name less the common prefix. Needs --metrics-port."""
        with urllib.request.urlopen(f"{self.server.url}/metrics", timeout=DEADLINE) as page:
            series = re.findall(r"^reprise_worker_(\S+) (\S+)$", page.read().decode(), re.M)
        return {name: float(value) for name, value in series}

    def health(self, service=""):
        check = health_pb2_grpc.HealthStub(self.channel).Check
        return check(health_pb2.HealthCheckRequest(service=service), timeout=DEADLINE).status


class Mirror:
    """What a scheduler believes of a worker, kept up to date from Watch."""

    def __init__(self, peer):
        self.chunks = set()  # Of (tier, key).
        self.records, self.messages = {}, 0
        self._stream = peer.stub.Watch(pb.WatchRequest(), timeout=DEADLINE)
        self.snapshot_bytes = self._take().ByteSize()
        while self.last.snapshot_continues:
            self.snapshot_bytes += self._take().ByteSize()

    def _take(self):
        self.last = message = next(self._stream)
        assert message.sequence == self.messages
        assert message.HasField("description") == (self.messages == 0)
        if self.messages == 0:
            self.description = message.description
        self.messages += 1
        for event in message.events:
            self.chunks |= self._keys(event.stored)
            self.chunks -= self._keys(event.dropped)
            if event.HasField("recorded"):
                self.records[event.recorded.tenant, event.recorded.conversation_id] = event.recorded
            elif event.HasField("forgotten"):
                del self.records[event.forgotten.tenant, event.forgotten.conversation_id]
        return message

    @staticmethod
    def _keys(chunks):
        return {(chunks.tier, chunks.keys[i : i + 32]) for i in range(0, len(chunks.keys), 32)}

    def follow_until(self, condition):
        while not condition():
            self._take()


def is_idle(peer):
    return Mirror(peer).last.load == pb.WorkerLoad()
