"""One scheduler with many models, each with its own template and a stand-in worker."""

import json

from support.checkpoints import TURN_END, write_text_files
from support.protos import worker as pb
from support.scripted_service import HI
from tokenizers import Tokenizer


def write_files(folder, template, special=(), added=()):
    """As write_text_files, with more tokens. Returns the tokenizer."""
    folder.mkdir(exist_ok=True)
    write_text_files(folder, template)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


class Model:
    """One of a scheduler's models, whose worker says what it is told to."""

    def __init__(self, name, stand_in, folder, template, special=(), added=(), eos=(TURN_END,)):
        self.name, self.eos, self.tools = name, eos, []
        self.tokenizer = write_files(folder, template, [*eos, *special], added)
        ids = [self.tokenizer.token_to_id(token) for token in eos]
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ids}))
        size = self.tokenizer.get_vocab_size()
        self.worker = stand_in(
            folder, model=name, fingerprint=name, vocabulary=size, max_context=30_000, slots=1
        )
        self.worker._generate = self._generate
        self.halfway = lambda: None

    def _generate(self, request, context):
        """In two messages, since one for each token would be slow."""
        tokens = [{"id": id} for id in self.worker.script[: request.max_tokens]]
        half = len(tokens) // 2
        yield pb.WorkerGenerateResponse(admitted={})
        yield pb.WorkerGenerateResponse(picked={"tokens": tokens[:half]})
        self.halfway()
        yield pb.WorkerGenerateResponse(picked={"tokens": tokens[half:]})
        yield pb.WorkerGenerateResponse(finished={})

    def say(self, text):
        """Returns how many tokens come before the one that ends it."""
        self.worker.script = self.tokenizer.encode(text.removesuffix(self.eos[0]) + self.eos[0]).ids
        return len(self.worker.script) - 1

    def ask(self, messages=HI, tools=None, arguments=None, chat=None, **fields):
        tools = self.tools if tools is None else tools
        chat = {"messages": messages, "tools": map(json.dumps, tools)} | (chat or {})
        chat["template_arguments"] = json.dumps(arguments or {})
        return self.grpc.generate(model=self.name, chat=chat, **fields)

    def send_back(self, reply, **request):
        """Returns the next turn's prompt."""
        calls = calls_of(reply)
        turn = {"role": "assistant", "content": reply.text, "reasoning": reasoning_of(reply)}
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": f"Done {number}."}
            for number, call in enumerate(calls)
        ]
        self.ask([*HI, turn | {"tool_calls": calls}, *(results or HI)], **request, max_tokens=1)
        return self.tokenizer.decode(list(self.worker.requests[-1].prompt), False)


def serve_models(launch, models, tools=()):
    """`models` are by name. `tools` are those that they are offered by default."""
    server = launch.scheduler([model.worker for model in models.values()], "--warm-ahead=false")
    client = server.client()
    for model in models.values():
        model.server, model.grpc, model.tools = server, client, tools
    return models


def parts_of(reply):
    calls = [(call["name"], json.loads(call["arguments"])) for call in calls_of(reply)]
    return {"reasoning": reasoning_of(reply), "content": reply.text, "calls": calls}


def calls_of(reply):
    """A gRPC reply's calls, as its client would send them back."""
    calls = {}
    for piece in (piece for delta in reply.deltas for piece in delta.tool_calls):
        call = calls.setdefault(piece.index, dict.fromkeys(("id", "name", "arguments"), ""))
        for field in call:
            call[field] += getattr(piece, field)
    assert list(calls) == list(range(len(calls)))
    return list(calls.values())


def reasoning_of(reply):
    return "".join(delta.reasoning for delta in reply.deltas)
