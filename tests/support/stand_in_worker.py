"""A worker that speaks the real protocol and does what a test tells it. It runs no model."""

import hashlib
import queue
import random
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from support.checkpoints import TOKENIZER_SIZE
from support.programs import DEADLINE
from support.protos import worker as pb
from support.protos import worker_grpc

CHUNK = 16
FIRST_ORDINARY_ID = 3


def chunk_keys(tokens, fingerprint="f1", tenant="default", salt=""):
    """The keys of common/cache/chunk_key.h, worked out afresh."""

    def field(text):
        return struct.pack("<Q", len(text.encode())) + text.encode()

    root = field("reprise chunk root") + field(fingerprint) + struct.pack("<Q", CHUNK)
    keys = [hashlib.sha256(root + field(tenant) + field(salt)).digest()]
    for end in range(CHUNK, len(tokens) + 1, CHUNK):
        ids = struct.pack(f"<{CHUNK}i", *tokens[end - CHUNK : end])
        keys.append(hashlib.sha256(keys[-1] + ids).digest())
    return keys[1:]


def logits_hash(position):
    return (position + 1) * 0x9E3779B97F4A7C15 % 2**64


def stored(keys):
    return pb.CacheEvent(stored={"tier": pb.TIER_DEVICE, "keys": b"".join(keys)})


class StandInWorker(worker_grpc.WorkerServicer):
    """Replies with `script` if it is set, and else with ids that follow from seed and position.

    `before_token(request, index, context)` runs before each token of a reply, and may block or
    abort the call. `requests` lists the calls of Generate and `running` counts those in progress.
    """

    def __init__(self, model_folder, port=0, cached=(), **description):
        self.description = {
            "boot_id": random.getrandbits(64),
            "model": "tiny",
            "fingerprint": "f1",
            "chunk_tokens": CHUNK,
            "keep_min": CHUNK,
            "prefix_cache": True,
            "reuse_replies": True,
            "vocabulary": TOKENIZER_SIZE,
            "max_context": 4096,
            "slots": 32,
            "kv_capacity_tokens": 1 << 20,
            "capabilities": [
                pb.CAPABILITY_MEMORY_ONLY,
                pb.CAPABILITY_GRAMMAR,
                pb.CAPABILITY_MIN_TOKENS,
                pb.CAPABILITY_THINKING_BUDGET,
            ],
        } | description
        files = (path for path in model_folder.iterdir() if path.suffix in (".json", ".jinja"))
        self.files = {path.name: path.read_bytes() for path in files}
        self.script = None
        self.before_token = lambda request, index, context: None
        self.requests = []
        self.running = 0
        self.draining = False
        self.faulty = False
        self.foreign_kv = False
        self.chunks = set(cached)
        self._records = {}
        self._watchers = []
        self._lock = threading.RLock()

        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(
            ThreadPoolExecutor(self.description["slots"] + 32), options=options
        )
        worker_grpc.add_WorkerServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def stop_listening(self):
        """Frees its port. Calls in progress go on."""
        self._server.stop(DEADLINE)

    def publish(self, *events, lose=False):
        """Tells every watcher. With `lose`, the message takes a number and is never sent."""
        with self._lock:
            for watcher in self._watchers:
                watcher.put(None if lose else events)

    def Watch(self, request, context):
        messages = queue.SimpleQueue()
        with self._lock:
            self._watchers.append(messages)
            records = [pb.CacheEvent(recorded=record) for record in self._records.values()]
            events = [stored(self.chunks), *records]
        yield pb.WatchResponse(description=self.description, events=events)
        sequence = 0
        while context.is_active():
            sequence += 1
            try:
                events = messages.get(timeout=0.1)
            except queue.Empty:
                events = ()
            if events is not None:
                load = {"draining": self.draining}
                yield pb.WatchResponse(sequence=sequence, events=events, load=load)

    def Generate(self, request, context):
        with self._lock:
            self.requests.append(request)
            self.running += 1
        try:
            yield from self._generate(request, context)
        finally:
            with self._lock:
                self.running -= 1

    def _generate(self, request, context):
        if self.draining:
            context.abort(grpc.StatusCode.UNAVAILABLE, "draining")
        yield pb.WorkerGenerateResponse(admitted={"cached_tokens": self._cache(request)})
        first = request.check_from if request.HasField("check_from") else len(request.generated)
        for index in range(first, request.max_tokens):
            self.before_token(request, index, context)
            token = self._pick(request, index)
            yield pb.WorkerGenerateResponse(
                picked={"tokens": [token], "foreign_kv": self.foreign_kv}
            )
            if token.id in request.stop_token_ids:
                break
        yield pb.WorkerGenerateResponse(finished={"record": self._record(request)})

    def _pick(self, request, index):
        position = len(request.prompt) + index
        noise = random.Random(f"{request.sampling.seed} {position}")
        picked = noise.randrange(FIRST_ORDINARY_ID, TOKENIZER_SIZE)
        return pb.GeneratedToken(
            id=self.script[index] if self.script else picked,
            logits_hash=logits_hash(position),
            logprob=-0.5,
            top_ids=range(request.top_logprobs),
            top_logprobs=[-1.0 - i for i in range(request.top_logprobs)],
        )

    def _cache(self, request):
        """Stores the prompt's chunks, and returns how many tokens were there before."""
        if request.bypass_cache:
            return 0
        keys = chunk_keys(request.prompt, request.fingerprint, request.tenant, request.cache_salt)
        with self._lock:
            hits = next((i for i, key in enumerate(keys) if key not in self.chunks), len(keys))
            self.chunks.update(keys)
            self.publish(stored(keys[hits:]))
        return min(hits, (len(request.prompt) - 1) // CHUNK) * CHUNK

    def _record(self, request):
        if not request.conversation_id:
            return None
        record = pb.ConversationRecord(
            tenant=request.tenant,
            conversation_id=request.conversation_id,
            tokens=len(request.prompt) + request.max_tokens - 1,
            canonical_end=len(request.prompt),
        )
        with self._lock:
            self._records[request.tenant, request.conversation_id] = record
            self.publish(pb.CacheEvent(recorded=record))
        return record

    def GetModelFiles(self, request, context):
        fingerprint = self.description["fingerprint"]
        for name, content in self.files.items():
            for piece in (content[:100], content[100:]):
                yield pb.GetModelFilesResponse(name=name, content=piece, fingerprint=fingerprint)

    def Drain(self, request, context):
        self.draining = True
        self.faulty |= request.faulty
        return pb.DrainResponse()

    def DeleteConversation(self, request, context):
        with self._lock:
            record = self._records.pop((request.tenant, request.conversation_id), None)
            if record:
                self.publish(pb.CacheEvent(forgotten=record))
        return pb.WorkerDeleteConversationResponse(found=record is not None)

    def PurgeTenant(self, request, context):
        """Drops the tenant's records. It does not know whose its chunks are."""
        with self._lock:
            names = [name for name in self._records if name[0] == request.tenant]
            self.publish(*(pb.CacheEvent(forgotten=self._records.pop(name)) for name in names))
        return pb.WorkerPurgeTenantResponse(conversations=len(names))
