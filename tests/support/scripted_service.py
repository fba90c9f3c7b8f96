"""A real scheduler with a given chat template, before a stand-in worker that says a given text."""

from support.checkpoints import CHAT_TEMPLATE, TURN_END, write_text_files
from support.http_client import CHAT, fetch
from tokenizers import Tokenizer

HI = [{"role": "user", "content": "Hi"}]


class ScriptedService:
    def __init__(self, launch, stand_in, folder, template=CHAT_TEMPLATE, *flags):
        write_text_files(folder, template)
        self.folder = folder
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.worker = stand_in(folder)
        self.server = launch.scheduler([self.worker], "--warm-ahead=false", *flags)
        self.grpc = self.server.client()
        self.say("Yes.")

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def say(self, *pieces):
        """Every reply will be these pieces, each in tokens of its own, and then end."""
        self.worker.script = [id for piece in (*pieces, TURN_END) for id in self.encode(piece)]

    def chat(self, **body):
        return fetch(self.server, CHAT, {"messages": HI} | body)

    @property
    def last_prompt(self):
        return self.tokenizer.decode(list(self.worker.requests[-1].prompt), False)


def refused_field(answer):
    """The field that an HTTP answer names as its reason for a 400."""
    assert answer.status == 400, answer.text
    return answer.error["param"]
