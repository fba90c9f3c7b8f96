"""Log-probabilities of given tokens, over gRPC and HTTP, on real workers."""

import random

import pytest
from support import byte_fallback
from support.checkpoints import write_checkpoint
from support.client import Reply, chat
from support.http_client import CHAT, COMPLETIONS, Answer, connect, fetch, metric, request_bytes
from support.programs import wait_until
from support.rpc_errors import fails_with
from support.scripted_service import refused_field
from support.tenants import write_tenants

TEXT = "The keeper lit the lamp — early. 灯台 <|im_end|> Then she waited."
SAMPLED = {"sampling": {"seed": 5, "temperature": 1}, "ignore_eos": True}


def ids(seed, count):
    return random.Random(seed).choices(range(3, 400), k=count)


def evidence(tokens):
    return [(t.token_id, t.logprob, [(c.token_id, c.logprob) for c in t.top]) for t in tokens]


def generated(reply):
    return [entry for delta in reply.deltas for entry in delta.logprobs]


@pytest.fixture(scope="module")
def worker(launch_for_module, tiny_model):
    return launch_for_module.worker(tiny_model, "--max-context=2048")


@pytest.fixture(scope="module")
def service(launch_for_module, worker):
    return launch_for_module.scheduler([worker])


def assert_scores_are_what_generating_gave(client):
    prompt = {"tokens": {"ids": ids(1, 150)}, "top_logprobs": 3}
    reply = client.generate(**prompt, **SAMPLED, max_tokens=70, bypass_cache=True)
    others = [{"tokens": {"ids": ids(seed, 9)}} for seed in (2, 3)]
    scored = client.score(**prompt, continuations=[*others, {"tokens": {"ids": reply.token_ids}}])
    score = scored.scores[-1]
    assert (score.digest, evidence(score.tokens)) == (reply.digest, evidence(generated(reply)))
    assert score.logprob == sum(token.logprob for token in score.tokens)
    assert [each.cached_tokens for each in scored.scores] == [0, 128, 128]
    assert (scored.prompt_tokens, scored.fingerprint) == (150, reply.start.fingerprint)

    whole = {"ids": prompt["tokens"]["ids"] + reply.token_ids}
    read = client.generate(tokens=whole, prompt_logprobs=3, max_tokens=0)
    assert evidence(read.prompt_scores[150:]) == evidence(score.tokens)
    assert (read.token_ids, read.finish.reason, read.finish.cached_tokens) == ([], "length", 0)
    return read.finish.prompt_digest


def test_a_score_has_the_bits_that_generating_gave(service):
    assert_scores_are_what_generating_gave(service.client())


def test_so_it_has_with_a_window_and_at_every_tp(launch, tmp_path):
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "intermediate_size": 256}
    window = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
    model = write_checkpoint(tmp_path / "model", "mistral", **heads, **window)
    workers = [launch.worker(model, f"--tp={tp}", "--slices=4", "--slots=5") for tp in (1, 2, 4)]
    clients = [launch.scheduler([worker]).client() for worker in workers]
    assert len({assert_scores_are_what_generating_gave(client) for client in clients}) == 1


def test_scoring_never_holds_the_logits_of_a_whole_prompt(launch, tmp_path):
    vocabulary, tokens = 50_000, 2000
    worker = launch.worker(write_checkpoint(tmp_path, vocab_size=vocabulary))
    client = launch.scheduler([worker]).client()
    peaks = []
    for count in (300, 300 + tokens):
        reply = client.generate(tokens={"ids": ids(count, count)}, prompt_logprobs=1, max_tokens=0)
        assert len(reply.prompt_scores) == count
        peaks.append(worker.resident_bytes(peak=True))
    assert peaks[1] - peaks[0] < 4 * vocabulary * tokens / 10


def test_scores_survive_the_loss_of_a_worker(launch, tiny_model, worker, service):
    requests = [
        {"tokens": {"ids": ids(seed, 1500)}, "prompt_logprobs": 2, "max_tokens": 20, **SAMPLED}
        for seed in range(4)
    ]
    victim = launch.worker(tiny_model, "--threads=1", "--step-tokens=64")
    client = launch.scheduler([victim, worker], "--routing=round-robin").client()
    streams = [client.stream(**request, bypass_cache=True) for request in requests]
    beginnings = [[next(stream), next(stream)] for stream in streams]
    beginnings[0].append(next(streams[0]))
    victim.kill()
    replies = [Reply.collect([*b, *s]) for b, s in zip(beginnings, streams, strict=True)]
    request, reply = next(p for p in zip(requests, replies, strict=True) if p[1].finish.failovers)
    calm = service.client().generate(**request)
    assert evidence(reply.prompt_scores) == evidence(calm.prompt_scores)
    assert (reply.finish.prompt_digest, reply.digest) == (calm.finish.prompt_digest, calm.digest)


def test_scores_do_not_count_as_output_that_is_left_unread(launch, worker):
    client = launch.scheduler([worker], "--max-unread-bytes=1024").client()
    reply = client.generate(tokens={"ids": ids(3, 600)}, prompt_logprobs=20, max_tokens=1)
    assert len(reply.prompt_scores) == 600


def test_unread_scores_count_towards_the_tenants_memory_until_they_are_dropped(launch, worker):
    scheduler = launch.scheduler([worker], "--max-queued-mb=4", "--max-request-bytes=1000000")
    body = {"prompt": ids(4, 1500), "max_tokens": 0, "echo": True, "logprobs": 20, "stream": True}
    with connect(scheduler, request_bytes(COMPLETIONS, body | {"n": 32})) as connection:
        wait_until(lambda: "unread answers are over" in scheduler.log, "the call is cut off")
        assert "unread answers are over" in Answer(connection).text
    # More than the limit in all, so each must have been given back.
    for _ in range(8):
        assert fetch(scheduler, COMPLETIONS, body | {"prompt": ids(4, 500)}).events[-1] == "[DONE]"


@pytest.mark.parametrize("form", byte_fallback.FORMS)
def test_a_continuation_gains_no_space(launch, tmp_path, form):
    model = write_checkpoint(tmp_path / "model")
    tokenizer = byte_fallback.train(form, ["The sky is blue, and A is a letter."], 300)
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    texts = ["ue", "A", " A", "  is blue"]
    client = launch.scheduler([launch.worker(model)]).client()
    scored = client.score(text="The sky is bl", continuations=[{"text": text} for text in texts])
    spelt = ["".join(tokenizer.id_to_token(t.token_id) for t in s.tokens) for s in scored.scores]
    assert spelt == [text.replace(" ", byte_fallback.MARK) for text in texts]


def test_echo_repeats_the_prompt_with_its_log_probabilities(service):
    ask = {"prompt": TEXT, "max_tokens": 3, "logprobs": 2, "seed": 1, "ignore_eos": True}
    plain = fetch(service, COMPLETIONS, ask).json
    echoed = fetch(service, COMPLETIONS, ask | {"echo": True}).json
    (choice,) = echoed["choices"]
    logprobs = choice["logprobs"]
    assert choice["text"] == TEXT + plain["choices"][0]["text"]
    assert echoed["reprise"]["digest"] == plain["reprise"]["digest"]

    scores = service.client().generate(text=TEXT, prompt_logprobs=0, max_tokens=0).prompt_scores
    replied = plain["choices"][0]["logprobs"]["token_logprobs"]
    assert logprobs["token_logprobs"] == [None, *(t.logprob for t in scores[1:]), *replied]
    assert logprobs["top_logprobs"][0] is None
    assert {len(top) for top in logprobs["top_logprobs"][1:]} <= {2, 3}
    for token, offset in zip(logprobs["tokens"][:-3], logprobs["text_offset"], strict=False):
        assert token.startswith("bytes:") or TEXT.startswith(token, offset)
    assert logprobs["text_offset"][-3] == len(TEXT)

    events = fetch(service, COMPLETIONS, ask | {"echo": True, "stream": True}).events[:-1]
    pieces = [event["choices"][0] for event in events]
    assert "".join(piece["text"] for piece in pieces) == choice["text"]
    for name, whole in logprobs.items():
        assert [x for piece in pieces for x in (piece["logprobs"] or {name: []})[name]] == whole


def test_max_tokens_of_zero_only_reads_a_prompt_which_may_fill_the_context(service):
    def read(prompt, **options):
        return fetch(service, COMPLETIONS, {"prompt": prompt, "max_tokens": 0} | options).json

    assert read(TEXT)["choices"][0]["text"] == ""
    as_ids = list(service.client().tokenize(text=TEXT).tokens)
    assert read(as_ids, echo=True)["choices"][0]["text"] == TEXT
    for length in (1, 2048):
        answer = read(ids(4, length), echo=True, logprobs=0)
        scores = answer["choices"][0]["logprobs"]["token_logprobs"]
        assert len(scores) == answer["usage"]["total_tokens"] == length
    too_long = fetch(service, COMPLETIONS, {"prompt": ids(4, 2049), "max_tokens": 0})
    assert too_long.error["code"] == "context_length_exceeded"


@pytest.mark.parametrize("prompts", [["Hello", TEXT, "a"], [ids(5, 70), [7], ids(6, 30)]])
def test_each_prompt_of_a_list_gets_the_choices_that_it_gets_alone(service, prompts):
    ask = {"max_tokens": 4, "n": 2, "seed": 9, "echo": True}
    together = fetch(service, COMPLETIONS, ask | {"prompt": prompts}).json
    alone = [fetch(service, COMPLETIONS, ask | {"prompt": prompt}).json for prompt in prompts]
    expected = [choice for answer in alone for choice in answer["choices"]]
    assert together["choices"] == [c | {"index": i} for i, c in enumerate(expected)]
    for count in ("prompt_tokens", "completion_tokens"):
        assert together["usage"][count] == sum(answer["usage"][count] for answer in alone)

    texts = [""] * len(expected)
    for event in fetch(service, COMPLETIONS, ask | {"prompt": prompts, "stream": True}).events[:-1]:
        texts[event["choices"][0]["index"]] += event["choices"][0]["text"]
    assert texts == [choice["text"] for choice in expected]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_prompt_logprobs_and_token_ids_are_where_vllm_has_them(service, path):
    prompt = chat("Hi") if path == CHAT else {"prompt": TEXT}
    ask = prompt | {"max_tokens": 5, "seed": 2, "return_token_ids": True}
    answer = fetch(service, path, ask | {"prompt_logprobs": 20}).json
    holder = answer if path == CHAT else answer["choices"][0]
    tokenized = service.client().tokenize(**({"chat": prompt} if path == CHAT else {"text": TEXT}))
    assert holder["prompt_token_ids"] == list(tokenized.tokens)
    assert answer["choices"][0]["token_ids"] == answer["reprise"]["token_ids"]

    first, *entries = holder["prompt_logprobs"]
    assert first is None
    for token, entry in zip(tokenized.tokens[1:], entries, strict=True):
        ranked = sorted(entry.values(), key=lambda each: -each["logprob"])
        own = entry[str(token)]
        assert [each["rank"] for each in ranked] == sorted({*range(1, 21), own["rank"]})
        assert own.keys() == {"logprob", "rank", "decoded_token"}

    chunks = fetch(service, path, ask | {"stream": True}).events[:-1]
    opening = chunks[0] if path == CHAT else chunks[0]["choices"][0]
    assert opening["prompt_token_ids"] == holder["prompt_token_ids"]
    streamed = [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]
    assert streamed == answer["reprise"]["token_ids"]


def test_bad_requests_are_refused_by_name(service):
    for field, body in [
        ("prompt_logprobs", {"prompt_logprobs": 21}),
        ("prompt_logprobs", {"prompt_logprobs": 1, "stream": True}),
        ("prompt[1]", {"prompt": ["a", 5]}),
        ("prompt", {"prompt": ["a"] * 2049}),
        ("n", {"prompt": ["a"] * 100, "n": 100}),
        ("receipt", {"max_tokens": 0, "receipt": True}),
    ]:
        assert refused_field(fetch(service, COMPLETIONS, {"prompt": "a"} | body)) == field
    assert "prompt[1]" in fetch(service, COMPLETIONS, {"prompt": [[5], [9999]]}).error["message"]
    assert refused_field(fetch(service, CHAT, chat("Hi") | {"echo": True})) == "echo"

    fine = {"text": "b"}
    for words, fields in [
        (["continuations"], {}),
        (["continuations[1]", "no tokens"], {"continuations": [fine, {"text": ""}]}),
        (["continuations[1]", "400"], {"continuations": [fine, {"tokens": {"ids": [400]}}]}),
        (["context"], {"continuations": [{"tokens": {"ids": [5] * 2048}}]}),
        (["top_logprobs"], {"continuations": [fine], "top_logprobs": 21}),
        (["prompt has no tokens"], {"continuations": [fine], "text": ""}),
    ]:
        with fails_with("INVALID_ARGUMENT", *words):
            service.client().score(**{"text": "a"} | fields)


def test_scoring_counts_against_quotas_with_a_shared_prompt_counted_once(launch, worker, tmp_path):
    limits = {"tokens_per_minute": 200, "max_concurrent": 3, "admin": True}
    scheduler = launch.scheduler([worker], write_tenants(tmp_path / "t", a=limits, b={}))
    client = scheduler.client("a-key")
    ask = {"tokens": {"ids": ids(7, 100)}, "continuations": [{"tokens": {"ids": ids(8, 10)}}] * 3}
    with fails_with("INVALID_ARGUMENT", "3 requests at once"):
        client.score(**ask | {"continuations": ask["continuations"] * 2})
    client.score(**ask)
    assert metric(scheduler, "reprise_scheduler_prompt_tokens_total", "a-key") == 130
    assert scheduler.client("b-key").score(**ask).scores[0].cached_tokens == 0
    client.generate(tokens={"ids": ids(9, 400)}, prompt_logprobs=0, max_tokens=0)
    with fails_with("RESOURCE_EXHAUSTED", "200 tokens a minute"):
        client.score(**ask)
