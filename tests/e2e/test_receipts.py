"""Receipts: what they hold, where they are written, and what `reprise replay` makes of them."""

import copy
import json
import stat
import threading

import pytest
from support.checkpoints import CHAT_TEMPLATE, write_checkpoint
from support.client import chat
from support.http_client import CHAT, COMPLETIONS, MESSAGES, RESPONSES, fetch, metric
from support.programs import DEADLINE, run, wait_until
from support.protos import admin
from support.rpc_errors import fails_with
from support.small_disk import SmallDisk
from support.stand_in_worker import StandInWorker
from support.tenants import write_tenants
from tokenizers import Tokenizer

HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4, "intermediate_size": 256}
# It reads the date, and the model thinks if it is told to.
TEMPLATE = "{{ strftime_now('%Y-%m-%d') }}" + CHAT_TEMPLATE + "{% if thinks %}<think>{% endif %}"
WORKER_FLAGS = ["--slices=4", "--threads=1"]
SAMPLING = {
    "seed": 2**63 + 5,
    "temperature": 0.9,
    "top_k": 40,
    "top_p": 0.9,
    "min_p": 0.01,
    "repetition_penalty": 1.2,
    "presence_penalty": 0.3,
    "frequency_penalty": 0.1,
    "logit_bias": {2: -100, 77: 1.5},
}
PLAIN = {"text": "The keeper counted the ships", "sampling": SAMPLING, "max_tokens": 40}
THINKING = {"chat": chat("Hi") | {"template_arguments": '{"thinks": true}'}, "sampling": SAMPLING}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    return write_checkpoint(folder, chat_template=TEMPLATE, **HEADS)


@pytest.fixture(scope="module")
def worker(launch_for_module, model):
    return launch_for_module.worker(model, *WORKER_FLAGS, "--metrics-port=0")


@pytest.fixture(scope="module")
def service(launch_for_module, worker):
    return launch_for_module.scheduler([worker], "--template-date=2001-02-03")


def receipt_of(client, **fields):
    return json.loads(client.generate(**fields, receipt=True).finish.receipt)


@pytest.fixture(scope="module")
def receipts(service, model):
    """One for each way in which a reply can be bound or ended."""
    client = service.client()
    plain = receipt_of(client, **PLAIN)
    words = next(
        plain["text"][i : i + 3] for i in range(20, 60) if plain["text"][i : i + 3].isalpha()
    )
    (newline,) = Tokenizer.from_file(str(model / "tokenizer.json")).encode("\n").ids
    eager = {"seed": 1, "logit_bias": {2: 100}}
    spacey = {"seed": 1, "logit_bias": {newline: 100}}
    return {
        "plain": plain,
        "stop": receipt_of(client, **PLAIN, stop=[words]),
        "stop id": receipt_of(client, **PLAIN, stop_token_ids=[plain["token_ids"][9]]),
        "min_tokens": receipt_of(client, **PLAIN | {"sampling": eager}, min_tokens=6),
        "grammar": receipt_of(client, **PLAIN, constraint={"regex": "[a-m]{30}[0-9]"}),
        "budget": receipt_of(client, **THINKING, max_tokens=30, thinking_token_budget=5),
        # Only later tokens show that its first was no start of reasoning, and so ends it.
        "lookahead": receipt_of(
            client, chat=chat("Hi"), sampling=spacey, stop=["\n"], max_tokens=5
        ),
    }


def test_every_receipt_holds_and_is_checked_with_no_decoding(service, worker, receipts):
    def decoded():
        return metric(worker, 'reprise_worker_rows_total{phase="decode"}')

    assert (
        len(receipts["lookahead"]["token_ids"]),
        len(receipts["lookahead"]["lookahead_ids"]),
    ) == (1, 4)
    assert receipts["budget"]["reasoning"] and receipts["budget"]["text"]
    before = decoded()
    for name, receipt in receipts.items():
        verdict = service.client().replay(receipt)
        assert (verdict.holds, verdict.difference, verdict.worker) == (True, "", worker.address), (
            name
        )
    assert decoded() == before > 0


def test_every_dialect_gives_the_same_receipt(service):
    ask = {"seed": 3, "receipt": True, "ignore_eos": True}
    bodies = {
        CHAT: chat("Hi") | {"max_tokens": 6},
        MESSAGES: chat("Hi") | {"max_tokens": 6},
        RESPONSES: {"input": "Hi", "max_output_tokens": 6},
    }
    fields = {"chat": chat("Hi"), "max_tokens": 6, "ignore_eos": True, "sampling": {"seed": 3}}
    reply = service.client().generate(**fields, receipt=True)
    expected = json.loads(reply.finish.receipt) | {"request_id": ""}
    assert (expected["digest"], expected["token_ids"]) == (reply.digest, reply.token_ids)
    for path, body in bodies.items():
        stream = fetch(service, path, body | ask | {"stream": True})
        last = stream.events[-2] if path == CHAT else stream.named_events[-1]
        for answer in (fetch(service, path, body | ask).json, last):
            assert answer["reprise"]["receipt"] | {"request_id": ""} == expected, path
    assert "receipt" not in fetch(service, CHAT, bodies[CHAT]).json["reprise"]

    several = fetch(service, COMPLETIONS, ask | {"prompt": ["a", "b"], "n": 2}).json["choices"]
    assert all(service.client().replay(choice["reprise"]["receipt"]).holds for choice in several)


def changed(receipt, path, value):
    """`value` may be a function of the one that it replaces."""
    receipt = copy.deepcopy(receipt)
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
    holder = receipt
    for parent in parents:
        holder = holder[parent]
    holder[last] = value(holder[last]) if callable(value) else value
    return receipt


def test_any_changed_token_is_caught_where_it_stands(service, receipts):
    for name in ("plain", "grammar", "budget"):
        last = len(receipts[name]["token_ids"]) - 1
        for index, other in ((0, 3), (7, 399), (last, 4), (last, 10**6)):
            verdict = service.client().replay(changed(receipts[name], f"token_ids.{index}", other))
            assert (verdict.holds, verdict.token_index) == (False, index), (name, index)
            assert f"token {index} of the reply is {other}" in verdict.difference


CHANGES = [
    ("plain", "prompt_token_ids.0", lambda id: id + 1, ""),
    ("plain", "digest", lambda digest: digest[::-1], "digest"),
    ("plain", "text", lambda text: text + "!", "text"),
    ("plain", "finish_reason", "stop", "finish_reason"),
    ("plain", "token_ids", lambda ids: ids[:-1], "would go on"),
    ("plain", "token_ids", lambda ids: [*ids, 5], "would end after 40"),
    ("plain", "lookahead_ids", [5], "lookahead_ids"),
    ("plain", "max_tokens", 39, "would end after 39"),
    ("plain", "max_tokens", 41, "would go on"),
    ("plain", "sampling.seed", lambda seed: seed + 1, "sampler picks"),
    ("plain", "sampling.choice_index", 1, "sampler picks"),
    ("plain", "sampling.temperature", 0.3, "sampler picks"),
    ("plain", "sampling.top_k", 2, "sampler picks"),
    ("plain", "sampling.top_p", 0.1, "sampler picks"),
    ("plain", "sampling.min_p", 0.9, "sampler picks"),
    ("plain", "sampling.repetition_penalty", 0.1, "sampler picks"),
    ("plain", "sampling.presence_penalty", -2, "sampler picks"),
    ("plain", "sampling.frequency_penalty", -2, "sampler picks"),
    ("plain", "sampling.logit_bias", {"9": 50}, "sampler picks"),
    ("plain", "grammar", 'root ::= "7"+', "sampler picks"),
    ("stop", "stop", [], "would go on"),
    ("stop", "stop.0", lambda stop: stop[1:], ""),
    ("stop", "min_tokens", 39, "would go on"),
    ("stop id", "stop_token_ids", [2], "would go on"),
    ("min_tokens", "min_tokens", 3, "token 3 "),
    ("min_tokens", "min_tokens", 7, "token 6 "),
    ("grammar", "grammar", None, "sampler picks"),
    ("budget", "thinking_budget.tokens", 4, "token 4 "),
    ("budget", "thinking_budget", None, "token 5 "),
    ("budget", "reading.start", "in_answer", "text"),
    ("budget", "reasoning", "", "reasoning"),
    ("lookahead", "lookahead_ids", [], "would go on"),
]


def test_any_change_that_would_change_the_answer_is_caught(service, receipts):
    for name, path, value, words in CHANGES:
        verdict = service.client().replay(changed(receipts[name], path, value))
        assert not verdict.holds and words in verdict.difference, (name, path, verdict)
    for ending in ("stop", "stop id"):
        conditions = {key: receipts[ending][key] for key in ("stop", "stop_token_ids")}
        assert "would end" in service.client().replay(receipts["plain"] | conditions).difference


def test_a_malformed_receipt_is_refused_by_name(service, receipts):
    client, receipt = service.client(), receipts["budget"]
    for path, value, words in [
        ("version", 2, "version is 2"),
        ("temperature", 1, '"temperature" is unknown'),
        ("sampling.typical_p", 1, "sampling.typical_p"),
        ("sampling.seed", -1, "sampling.seed"),
        ("sampling.top_p", 7, "top_p"),
        ("sampling.temperature", 1e300, "temperature"),
        ("sampling.logit_bias", {"400": 1}, "logit_bias"),
        ("sampling.logit_bias", {"07": 1}, "logit_bias"),
        ("fingerprint", "", "fingerprint"),
        ("adapter", {"name": "tiny", "hash": "ab"}, "adapter"),
        ("prompt_token_ids", [], "no tokens"),
        ("prompt_token_ids", [400], "400"),
        ("prompt_token_ids", [5] * 4090, "context"),
        ("token_ids", [], "token_ids"),
        ("token_ids", [1.5], "token_ids"),
        ("max_tokens", 0, "max_tokens"),
        ("stop", [""], "stop"),
        ("stop_token_ids", [400], "stop_token_ids"),
        ("stop_token_ids", [5] * 3000, "stop_token_ids"),
        ("grammar", "root ::= root", "grammar"),
        ("grammar", "root ::= <[400]>", "400"),
        ("thinking_budget.closing", [400], "thinking_budget"),
        ("reading.call_format", "none", "call_format"),
        ("reading.reasoning_mark", "</think>", "reasoning_mark"),
        ("reading.start", "", "start"),
    ]:
        with fails_with("INVALID_ARGUMENT", words):
            client.replay(changed(receipt, path, value))
    for name in receipt:
        with fails_with("INVALID_ARGUMENT", f"{name} is missing"):
            client.replay({key: value for key, value in receipt.items() if key != name})
    for text in ("", "[]", "{", "[" * 10**5):
        with fails_with("INVALID_ARGUMENT"):
            client.replay(text)
    with fails_with("FAILED_PRECONDITION", "fingerprint"):
        client.replay(changed(receipt, "fingerprint", "0" * 32))
    assert client.replay(receipt).holds


def lines_of(*receipts):
    return "".join(json.dumps(receipt) + "\n" for receipt in receipts)


def test_the_command_says_which_lines_differ_or_cannot_be_checked(service, receipts, tmp_path):
    def replay(content, *flags):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return run("reprise", "replay", tmp_path / "file", f"--address={service.address}", *flags)

    good = receipts["plain"]
    forged = changed(good, "token_ids.3", 3)
    result = replay(lines_of(good, forged) + "\n{torn\n" + lines_of(good))
    assert result.returncode == 1
    assert "line 2 differs: token 3 of the reply is 3" in result.stdout
    assert "line 4 cannot be checked" in result.stdout
    assert "2 held, 1 differed, 1 could not be checked" in result.stderr

    for content, status in [
        ("\ufeff" + lines_of(good, good).replace("\n", "\r\n") + "\r\n", 0),
        (json.dumps(good, indent=2) + "\n" + json.dumps(good, ensure_ascii=False), 0),
        (lines_of(good, changed(good, "fingerprint", "f")), 2),
        (lines_of(good).encode("utf-16"), 2),
        ("", 2),
    ]:
        assert replay(content).returncode == status
    assert replay(lines_of(good), "--tp=2").returncode == 2
    assert run("reprise", "replay", tmp_path / "absent").returncode == 2
    assert (
        run(
            "reprise", "replay", "-", f"--address={service.address}", stdin=lines_of(good)
        ).returncode
        == 0
    )


def test_receipts_replay_in_a_new_process_at_another_tp_and_on_another_day(model, receipts):
    flags = [f"--model={model}", "--device=cpu", "--model-name=other", "--tp=2", *WORKER_FLAGS]
    result = run(
        "reprise",
        "replay",
        "-",
        *flags,
        "--kv-cache-tokens=1024",
        stdin=lines_of(*receipts.values()),
    )
    assert (result.returncode, result.stdout) == (0, "✓ Every receipt holds: 7 checked.\n"), (
        result.stderr
    )


def logged(folder):
    return [
        json.loads(line)
        for path in folder.glob("*.jsonl")
        for line in path.read_text().split("\n")[:-1]
    ]


def test_receipts_are_written_privately_and_go_with_a_purge(launch, worker, tmp_path):
    tenants = write_tenants(tmp_path / "t", a={}, b={"admin": True})
    folders = [tmp_path / name for name in ("ordering", "hearing", "away")]
    schedulers = [launch.scheduler([worker], tenants, f"--receipts={f}") for f in folders]
    of_b = []
    for scheduler, folder in zip(schedulers, folders, strict=True):
        scheduler.client("a-key").generate(**PLAIN, prompt_cache_retention="in_memory")
        scheduler.client("a-key").generate(**PLAIN)
        of_b.append(receipt_of(scheduler.client("b-key"), **PLAIN))
        wait_until(lambda f=folder: of_b[-1] in logged(f), "the receipt is written")
        assert len(logged(folder)) == 2
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    schedulers[2].stop()
    b = schedulers[0].client("b-key")
    b.admin.PurgeTenant(admin.PurgeTenantRequest(tenant="a"), metadata=b.metadata)
    assert logged(folders[0]) == [of_b[0]]
    later = receipt_of(schedulers[0].client("a-key"), **PLAIN)
    launch.scheduler([worker], tenants, f"--receipts={folders[2]}")
    wait_until(lambda: all(len(list(f.iterdir())) == 1 for f in folders[1:]), "the others hear")
    assert [logged(folder) for folder in folders[1:]] == [[of_b[1]], [of_b[2]]]
    schedulers[0].stop()
    assert later in logged(folders[0])


def test_a_purge_finds_a_receipt_that_was_written_after_a_later_one(
    launch, model, worker, tmp_path, request
):
    flags = [write_tenants(tmp_path / "t", a={"admin": True}), f"--receipts={tmp_path / 'shared'}"]
    apart, may_end = StandInWorker(model), threading.Event()  # It hears of no purge.
    request.addfinalizer(apart.stop)
    apart.before_token = lambda call, *_: call.max_tokens == 1 or may_end.wait(DEADLINE)
    unaware = launch.scheduler([apart], *flags)
    client = unaware.client("a-key")
    earlier = client.stream(text="Hi", max_tokens=2)
    next(earlier)

    ordering = launch.scheduler([worker], *flags).client("a-key")
    ordering.admin.PurgeTenant(admin.PurgeTenantRequest(tenant="a"), metadata=ordering.metadata)
    later = receipt_of(client, text="Hi", max_tokens=1)
    may_end.set()
    list(earlier)
    unaware.stop()
    assert len(logged(tmp_path / "shared")) == 2

    launch.scheduler([worker], *flags)
    wait_until(lambda: len(list((tmp_path / "shared").iterdir())) == 1, "it hears of the purge")
    assert logged(tmp_path / "shared") == [later]


def test_a_full_disk_harms_no_request_and_leaves_no_torn_line(launch, worker, tmp_path):
    disk = SmallDisk(tmp_path / "disk", 1)
    try:
        if disk.path is None:
            pytest.skip("this system allows no mount namespace")
        scheduler = launch.scheduler([worker], f"--receipts={disk.path}")
        long = {"tokens": {"ids": [300] * 1200}, "max_tokens": 1}  # Its receipt takes two pages.
        first = receipt_of(scheduler.client(), **PLAIN)
        wait_until(lambda: logged(disk.path), "the receipt is written")
        with disk.filled():
            assert scheduler.client().generate(**long).finish.completion_tokens == 1
            wait_until(
                lambda: metric(scheduler, "reprise_scheduler_receipts_dropped_total"),
                "it is dropped",
            )
        last = receipt_of(scheduler.client(), **PLAIN)
        scheduler.stop()
        assert logged(disk.path) == [first, last]
    finally:
        disk.close()


def test_a_folder_that_cannot_be_made_stops_the_scheduler(tmp_path):
    (tmp_path / "file").touch()
    result = run(
        "reprise-scheduler", "--grpc-port=0", "--http-port=0", f"--receipts={tmp_path}/file/below"
    )
    assert result.returncode == 1 and "--receipts" in result.stderr
