"""A thin layer over the stock grpcio stubs."""

import json
from dataclasses import dataclass

import grpc
from support.programs import DEADLINE
from support.protos import admin, admin_grpc, inference, inference_grpc


def chat(*contents):
    """A `chat` field whose turns alternate between the user and the assistant."""
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[i % 2], "content": c} for i, c in enumerate(contents)]}


@dataclass
class Reply:
    start: inference.Start
    deltas: list
    finish: inference.Finish
    prompt_scores: list

    @classmethod
    def collect(cls, responses):
        """Reads a stream to its end, and checks its shape."""
        first, *middle, last = responses
        events = [response.WhichOneof("event") for response in (first, *middle, last)]
        scores = [response.scores for response in middle if response.HasField("scores")]
        deltas = [response.delta for response in middle[len(scores) :]]
        assert events == ["start", *["scores"] * len(scores), *["delta"] * len(deltas), "finish"]
        return cls(first.start, deltas, last.finish, [t for part in scores for t in part.tokens])

    @property
    def text(self):
        return "".join(delta.text for delta in self.deltas)

    @property
    def token_ids(self):
        return [token for delta in self.deltas for token in delta.token_ids]

    @property
    def digest(self):
        return self.finish.digest


class Client:
    """Calls one scheduler. `inference` and `admin` are the bare stubs, which need `metadata`."""

    def __init__(self, address, key=None, options=()):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), *options])
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        self.inference = inference_grpc.InferenceStub(self.channel)
        self.admin = admin_grpc.AdminStub(self.channel)

    def stream(self, timeout=DEADLINE, **fields):
        """Starts Generate with these fields of GenerateRequest; messages may be given as dicts."""
        request = inference.GenerateRequest(**fields)
        return self.inference.Generate(request, metadata=self.metadata, timeout=timeout)

    def generate(self, **fields):
        return Reply.collect(self.stream(**fields))

    def score(self, **fields):
        request = inference.ScoreRequest(**fields)
        return self.inference.Score(request, metadata=self.metadata, timeout=DEADLINE)

    def replay(self, receipt):
        """`receipt` is text, or anything for json.dumps."""
        text = receipt if isinstance(receipt, str) else json.dumps(receipt)
        request = inference.ReplayRequest(receipt=text)
        return self.inference.Replay(request, metadata=self.metadata, timeout=DEADLINE)

    def tokenize(self, **fields):
        request = inference.TokenizeRequest(**fields)
        return self.inference.Tokenize(request, metadata=self.metadata, timeout=DEADLINE)

    def workers(self):
        request = admin.ListWorkersRequest()
        return self.admin.ListWorkers(request, metadata=self.metadata, timeout=DEADLINE).workers
