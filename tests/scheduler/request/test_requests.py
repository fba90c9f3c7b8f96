"""What the scheduler makes of one request, seen from a client and from a stand-in worker."""

import hashlib
import json
import math
import shutil
import struct
import time

import grpc
import pytest
from support.checkpoints import TOKENIZER_SIZE, write_text_files
from support.client import chat
from support.programs import run, wait_until
from support.protos import inference
from support.rpc_errors import fails_with
from support.stand_in_worker import CHUNK, logits_hash
from tokenizers import Tokenizer

END_OF_TURN = 2
IDS = {"ids": [5, 6, 7]}


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module):
    worker = stand_in_for_module()
    return worker, launch_for_module.scheduler([worker], "--max-messages=5")


@pytest.fixture
def worker(service):
    service[0].script = None
    return service[0]


@pytest.fixture
def client(service, worker):
    return service[1].client()


@pytest.fixture(scope="module")
def encode(tiny_model):
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


def documented_digest(prompt_tokens, ids):
    pairs = (struct.pack("<iQ", id, logits_hash(prompt_tokens + i)) for i, id in enumerate(ids))
    return hashlib.sha256(b"".join(pairs)).hexdigest()


def last_request(worker):
    return [request for request in worker.requests if not request.warm_only][-1]


def test_a_chat_is_rendered_relayed_and_decoded(worker, client, encode):
    worker.script = [*encode("The boats come home."), END_OF_TURN]
    reply = client.generate(chat=chat("Hello!"))

    prompt = encode("<|im_start|>user\nHello!<|im_end|>\n<|im_start|>assistant\n")
    assert last_request(worker).prompt == prompt == client.tokenize(chat=chat("Hello!")).tokens
    assert (reply.text, reply.token_ids) == ("The boats come home.", worker.script)
    assert (reply.start.model, reply.start.fingerprint) == ("tiny", "f1")
    assert (reply.finish.reason, reply.finish.worker) == ("stop", worker.address)
    assert reply.finish.prompt_tokens == reply.start.prompt_tokens == len(prompt)
    assert reply.finish.completion_tokens == len(worker.script)
    assert reply.digest == documented_digest(len(prompt), worker.script)
    timings = reply.finish.timings
    assert 0 < timings.queue_ms <= timings.first_token_ms <= timings.total_ms


def test_a_stop_string_ends_ids_usage_and_digest_and_frees_the_worker(worker, client, encode):
    kept = encode("she lit the lam")  # Its last token is " lam".
    worker.script = kept + encode(" early") * 4000
    reply = client.generate(tokens=IDS, stop=["never", "the la"])

    assert (reply.text, reply.token_ids, reply.finish.reason) == ("she lit ", kept, "stop")
    assert reply.finish.completion_tokens == len(kept)
    assert reply.digest == documented_digest(3, kept)
    wait_until(lambda: worker.running == 0, "the worker's call has ended")


def test_text_held_for_a_stop_string_is_given_at_the_end(worker, client, encode):
    worker.script = encode("she lit the")
    reply = client.generate(tokens=IDS, stop=["the lamp"], max_tokens=len(worker.script))
    assert (reply.text, reply.finish.reason) == ("she lit the", "length")


def test_a_character_split_over_tokens_streams_whole(worker, client, encode):
    worker.script = encode("🦀🦀")
    assert len(worker.script) == 8
    assert client.generate(tokens=IDS, max_tokens=8).text == "🦀🦀"
    assert client.generate(tokens=IDS, max_tokens=6).text == "🦀\ufffd"


def test_a_stop_id_is_counted_and_adds_no_text(worker, client, encode):
    worker.script = [END_OF_TURN, *encode("a"), *encode("b"), *encode("c")]
    reply = client.generate(tokens=IDS, ignore_eos=True, stop_token_ids=encode("b"))
    assert (reply.text, reply.token_ids, reply.finish.reason) == ("a", worker.script[:3], "stop")


def test_a_reply_ends_with_the_context(client):
    reply = client.generate(tokens={"ids": [5] * 4093}, max_tokens=100)
    assert (reply.finish.completion_tokens, reply.finish.reason) == (3, "length")


def test_log_probabilities_come_with_their_tokens_bytes(worker, client, encode):
    worker.script = encode("a")
    (entry,) = client.generate(tokens=IDS, max_tokens=1, top_logprobs=2).deltas[0].logprobs
    assert (entry.token_id, entry.logprob, entry.token_bytes) == (worker.script[0], -0.5, b"a")
    assert [(top.token_id, top.logprob) for top in entry.top] == [(0, -1), (1, -2)]
    assert not client.generate(tokens=IDS, max_tokens=1).deltas[0].logprobs


def test_an_unset_seed_is_drawn_and_returned(client):
    first, second = (client.generate(tokens=IDS, max_tokens=8) for _ in range(2))
    assert first.start.seed != second.start.seed
    assert max(first.start.seed, second.start.seed) < 2**53
    again = client.generate(tokens=IDS, max_tokens=8, sampling={"seed": first.start.seed})
    assert again.digest == first.digest != second.digest


def test_unset_sampling_takes_the_models_defaults_and_zero_does_not(
    launch, stand_in, tiny_model, tmp_path
):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    defaults = {"do_sample": True, "temperature": 0.5, "top_k": 20}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    worker = stand_in(folder)
    client = launch.scheduler([worker]).client()

    client.generate(tokens=IDS, max_tokens=1)
    client.generate(tokens=IDS, max_tokens=1, sampling={"temperature": 0, "top_k": 0, "seed": 0})
    unset, zero = (request.sampling for request in worker.requests)
    assert (unset.temperature, unset.top_k, unset.top_p, unset.repetition_penalty) == (
        0.5,
        20,
        1,
        1,
    )
    assert (zero.temperature, zero.top_k, zero.seed) == (0, 0, 0)


BAD_REQUESTS = [
    ({}, "no prompt"),
    ({"text": ""}, "no tokens"),
    ({"tokens": {"ids": [1] * 4096}}, "4096 tokens, which leaves no room in a context of 4096"),
    ({"text": "z" * 5000}, "the prompt has 5000 tokens"),
    ({"text": "z" * 300_000}, "the prompt has 300000 bytes and at least 4096 tokens"),
    ({"chat": chat("a") | {"tools": ["{}"]}}, "tools is set, but the model's chat template"),
    ({"chat": chat(*"abcdef")}, "messages has 6 entries; the limit is 5"),
    ({"chat": {"messages": [{"role": "narrator", "content": "a"}]}}, "narrator"),
    ({"text": "a", "max_tokens": 0}, "max_tokens is 0"),
    ({"text": "a", "top_logprobs": 21}, "top_logprobs is 21"),
    ({"text": "a", "stop": ["b", ""]}, "stop[1] is empty"),
    ({"text": "a", "stop": ["b"] * 33}, "stop has 33 strings"),
    ({"text": "a", "cache_salt": "s" * 257}, "cache_salt has 257 bytes"),
    ({"text": "a", "model": "m" * 100_000}, "model has 100000 bytes"),
    ({"text": "a", "sampling": {"temperature": math.nan}}, "temperature is nan"),
    ({"text": "a", "sampling": {"temperature": math.inf}}, "temperature is inf"),
    ({"text": "a", "sampling": {"top_p": 1.5}}, "top_p is 1.5"),
    ({"text": "a", "sampling": {"repetition_penalty": 0}}, "repetition_penalty is 0"),
    ({"text": "a", "sampling": {"logit_bias": {4: 101}}}, "logit_bias[4] is 101"),
    *(
        (fields, f"{name} has the token id {id}")
        for id in (-1, TOKENIZER_SIZE)
        for name, fields in [
            ("tokens.ids", {"tokens": {"ids": [1, id]}}),
            ("stop_token_ids", {"text": "a", "stop_token_ids": [id]}),
            ("logit_bias", {"text": "a", "sampling": {"logit_bias": {id: 1}}}),
        ]
    ),
]


@pytest.mark.parametrize(("fields", "message"), BAD_REQUESTS, ids=[m for _, m in BAD_REQUESTS])
def test_a_bad_field_is_named_and_reaches_no_worker(worker, client, fields, message):
    before = len([request for request in worker.requests if not request.warm_only])
    with fails_with("INVALID_ARGUMENT", message):
        next(client.stream(**fields))
    assert len([request for request in worker.requests if not request.warm_only]) == before


@pytest.mark.parametrize(
    ("encoded", "message"),
    [
        (b"\x2a\x05ab", "a GenerateRequest that is not valid"),
        (b"\x22\x02\x0a\x7f", "a Chat that is not valid"),
        (b"\x00", "not valid"),
        (b"\xfb\x01\xfc\x01", "not valid"),
        (b"\x2a\x01\xff", "not UTF-8"),
    ],
)
def test_bytes_that_are_no_request_are_refused(client, encoded, message):
    with fails_with("INVALID_ARGUMENT", message):
        next(client.channel.unary_stream("/reprise.v1.Inference/Generate")(encoded))


def test_fields_from_a_newer_client_are_refused(client):
    request = inference.GenerateRequest(tokens=IDS, max_tokens=2)
    for field in (b"\xf8\x01\x07", b"\xf9\x0112345678", b"\xfa\x01\x02ab", b"\xfd\x011234"):
        newer = inference.GenerateRequest.FromString(request.SerializeToString() + field)
        with fails_with("INVALID_ARGUMENT", "unknown field 31"):
            next(client.inference.Generate(newer))


def test_an_unknown_model_or_fingerprint_is_refused(client):
    with fails_with("NOT_FOUND", '"huge"', "tiny"):
        client.generate(text="a", model="huge")
    with fails_with("FAILED_PRECONDITION", '"f2"'):
        client.generate(text="a", fingerprint="f2")


def test_a_model_without_a_tokenizer_serves_ids(launch, stand_in, tiny_model, tmp_path):
    shutil.copy(tiny_model / "config.json", tmp_path)
    client = launch.scheduler([stand_in(tmp_path)]).client()

    reply = client.generate(tokens=IDS, max_tokens=4, logprobs=True)
    assert (len(reply.token_ids), reply.text) == (4, "")
    (model,) = client.inference.ListModels(inference.ListModelsRequest()).models
    assert (model.name, model.workers, model.accepts_text) == ("tiny", 1, False)
    for fields in ({"text": "a"}, {"chat": chat("a")}, {"tokens": IDS, "stop": ["a"]}):
        with fails_with("INVALID_ARGUMENT", "no tokenizer"):
            client.generate(**fields)


def test_a_broken_template_stops_a_launched_scheduler(stand_in, tmp_path):
    write_text_files(tmp_path, chat_template="{% for %}")
    addresses = f"--worker-addresses={stand_in(tmp_path).address}"
    result = run(
        "reprise-scheduler", addresses, "--grpc-port=0", "--http-port=0", "--await-workers=1"
    )
    assert result.returncode == 1
    assert "chat_template.jinja" in result.stderr


def test_five_mebibytes_cross_both_hops_and_the_limit_is_clear(launch, stand_in):
    worker = stand_in(max_context=1 << 22)
    client = launch.scheduler([worker], f"--max-request-bytes={6 << 20}").client()
    ids = [200] * (5 << 19)  # Two bytes each.
    reply = client.generate(tokens={"ids": ids}, max_tokens=1, bypass_cache=True)
    assert reply.finish.prompt_tokens == len(worker.requests[0].prompt) == len(ids)
    with fails_with("RESOURCE_EXHAUSTED", 6 << 20):
        client.generate(text="a" * (7 << 20))


def test_a_conversations_record_can_be_read_and_deleted(worker, client):
    name = {"conversation_id": "trip"}
    client.generate(tokens=IDS, max_tokens=5, **name)
    record = client.inference.GetConversation(inference.GetConversationRequest(**name))
    assert (record.worker, record.tokens, record.canonical_end) == (worker.address, 7, 3)

    client.inference.DeleteConversation(inference.DeleteConversationRequest(**name))
    with fails_with("NOT_FOUND", "trip"):
        client.inference.DeleteConversation(inference.DeleteConversationRequest(**name))
    with fails_with("NOT_FOUND", "trip"):
        client.inference.GetConversation(inference.GetConversationRequest(**name))


def test_only_a_next_turn_that_differs_is_warmed_ahead(launch, stand_in, encode):
    worker = stand_in()
    client = launch.scheduler([worker], "--prompt-threads=1").client()
    text = "The lighthouse keeper counted the ships that passed each night." * 4
    worker.script = [*encode(text), END_OF_TURN]
    client.generate(chat=chat("as it tokenizes"))
    worker.script = [*(id for letter in text for id in encode(letter)), END_OF_TURN]
    client.generate(chat=chat("letter by letter"))

    wait_until(lambda: len(worker.requests) == 3 and worker.running == 0, "a prefix is warmed")
    warmed = worker.requests[2]
    assert warmed.warm_only
    turn = client.generate(chat=chat("letter by letter", text, "Go on."), max_tokens=1)
    assert last_request(worker).prompt[: len(warmed.prompt)] == warmed.prompt
    assert turn.start.cached_tokens == len(warmed.prompt) // CHUNK * CHUNK > len(encode(text))


def test_a_worker_learns_how_old_a_moved_request_and_its_warming_are(launch, stand_in, encode):
    """With that it keeps a request from before a purge from undoing the purge."""
    workers = [stand_in(), stand_in()]
    text = "The lighthouse keeper counted the ships that passed each night." * 4
    calls = []

    def fail_late_once(request, index, context):
        if index == 0:
            calls.append(request)
            if len(calls) == 1:
                time.sleep(0.2)
                context.abort(grpc.StatusCode.UNAVAILABLE, "gone")

    for worker in workers:
        worker.script = [*(id for letter in text for id in encode(letter)), END_OF_TURN]
        worker.before_token = fail_late_once
    launch.scheduler(workers).client().generate(chat=chat("letter by letter"))
    (warmed,) = wait_until(
        lambda: [request for worker in workers for request in worker.requests if request.warm_only],
        "a prefix is warmed",
    )
    assert calls[0].age_ms + 199 <= calls[1].age_ms <= warmed.age_ms


def test_logs_have_the_request_and_trace_ids_and_not_the_prompt(service, worker, client):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    client.metadata = [("traceparent", f"00-{trace}-00f067aa0ba902b7-01")]
    request_id = client.generate(text="a private matter", max_tokens=1).start.request_id

    wait_until(lambda: request_id in service[1].log, "the request is logged")
    log = service[1].log
    (line,) = (json.loads(line) for line in log.splitlines() if request_id in line)
    assert (line["trace_id"], line["code"], line["tenant"]) == (trace, "OK", "default")
    assert (last_request(worker).request_id, last_request(worker).trace_id) == (request_id, trace)
    assert "private" not in log
