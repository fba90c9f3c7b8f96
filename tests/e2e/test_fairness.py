"""What one tenant at its worst leaves to another, through real servers."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.client import Reply, chat
from support.http_client import COMPLETIONS, connect, fetch, request_bytes
from support.programs import DEADLINE, freeze, wait_until
from support.protos import admin
from support.tenants import write_tenants
from support.worker_peer import Peer

NEVER_ENDS = {"logit_bias": {2: -100}}


class Service:
    def __init__(self, launch, model, folder, *worker_flags, **hog):
        self.worker = launch.worker(model, "--draft=off", "--metrics-port=0", *worker_flags)
        tenants = write_tenants(folder / "tenants", root={"admin": True}, hog=hog, light={})
        self.scheduler = launch.scheduler([self.worker], tenants, "--worker-timeout=4m")
        self.hog, self.light = (self.scheduler.client(f"{name}-key") for name in ("hog", "light"))
        self._root = self.scheduler.client("root-key")

    def complete(self, body):
        return fetch(self.scheduler, COMPLETIONS, body, authorization="Bearer hog-key")

    def await_requests(self, count):
        def waiting_or_sent():
            call = self._root.admin.ListWorkers
            fleet = call(admin.ListWorkersRequest(), metadata=self._root.metadata, timeout=DEADLINE)
            return fleet.queued + fleet.workers[0].in_flight

        wait_until(lambda: waiting_or_sent() >= count, f"the scheduler has {count} requests")

    @contextlib.contextmanager
    def frozen(self):
        """So that no request can end before the others have come, however slow the machine."""
        freeze(self.worker.process.pid)
        yield
        self.worker.process.send_signal(signal.SIGCONT)

    def ended(self, count):
        """The log's lines for the requests that have ended, in order, once there are `count`."""

        def lines():
            whole = self.scheduler.log.rpartition("\n")[0].splitlines()
            return [json.loads(line) for line in whole if '"message":"request"' in line]

        wait_until(lambda: len(lines()) >= count, f"{count} requests are logged")
        return lines()


def ids(seed, count):
    return {"ids": [3 + seed % 300, 3 + seed // 300, *(3 + i % 300 for i in range(count - 2))]}


def test_a_tenant_within_its_slots_cannot_hold_every_page(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, "--kv-cache-tokens=4096", max_concurrent=8)
    with service.frozen():
        long = {"max_tokens": 300, "ignore_eos": True}
        hog = [service.hog.stream(tokens=ids(i, 900), **long) for i in range(8)]
        service.await_requests(8)
        light = service.light.stream(tokens=ids(0, 900), max_tokens=1)
        service.await_requests(9)
    Reply.collect(light)
    assert service.ended(1)[0]["tenant"] == "light"
    for stream in hog:
        stream.cancel()


def test_one_request_of_many_choices_cannot_take_every_slot(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, "--slots=4")
    body = {"prompt": [5, 6], "n": 12, "max_tokens": 2000, "ignore_eos": True, "seed": 1}
    message = request_bytes(COMPLETIONS, body, authorization="Bearer hog-key")
    with connect(service.scheduler, message):
        service.await_requests(12)
        service.light.generate(tokens=ids(0, 20), max_tokens=1)
        assert service.ended(1)[0]["tenant"] == "light"


def test_a_whole_share_takes_a_slot_from_tenants_that_have_less(launch, tiny_model, tmp_path):
    small = {name: {} for name in "ab"}
    tenants = write_tenants(tmp_path / "tenants", heavy={"weight": 100}, **small)
    worker = launch.worker(tiny_model, "--draft=off", "--slots=2", "--metrics-port=0")
    scheduler = launch.scheduler([worker], tenants)
    long = {"tokens": ids(0, 10), "max_tokens": 4000, "ignore_eos": True}
    streams = [scheduler.client(f"{name}-key").stream(**long) for name in small]
    for stream in streams:
        next(stream)
    scheduler.client("heavy-key").generate(tokens=ids(0, 10), max_tokens=1)
    wait_until(lambda: Peer(worker).metrics()["preemptions_total"] == 1, "one has given way")
    for stream in streams:
        stream.cancel()


def test_a_reply_that_gave_way_to_another_tenant_has_its_own_digest(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, "--slots=2")
    requests = [
        {"tokens": ids(i, 100), "max_tokens": 1000, "ignore_eos": True, "sampling": {"seed": i}}
        for i in range(2)
    ]
    alone = [service.hog.generate(**request, bypass_cache=True).digest for request in requests]

    def gives_way():
        streams = [service.hog.stream(**request) for request in requests]
        starts = [next(stream) for stream in streams]
        service.light.generate(tokens=ids(0, 20), max_tokens=4)
        replies = [
            Reply.collect([start, *rest]) for start, rest in zip(starts, streams, strict=True)
        ]
        assert [reply.digest for reply in replies] == alone
        return Peer(service.worker).metrics()["preemptions_total"] > 0

    wait_until(gives_way, "a reply has given way", deadline=60)


def test_choices_that_a_quota_could_never_hold_are_refused(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, tokens_per_minute=1000)
    long_replies = {"prompt": [5, 6], "n": 64, "max_tokens": 900, "ignore_eos": True}
    long_prompts = {"prompt": ids(0, 400)["ids"], "n": 32, "max_tokens": 1, "bypass_cache": True}
    for body in (long_replies, long_prompts):
        answer = service.complete(body)
        assert (answer.status, answer.error["param"]) == (400, "n")
        assert "1000 tokens a minute" in answer.error["message"]


def test_choices_wait_for_a_quota_that_has_admitted_the_first(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, tokens_per_minute=1000)
    service.hog.generate(tokens=ids(0, 100), max_tokens=1)
    ends_at_once = {"logit_bias": {2: 100}}
    for body in (
        {"prompt": ids(1, 200)["ids"], "n": 4, "max_tokens": 256},
        {"prompt": [5, 6], "n": 5, "max_tokens": 300},
    ):
        answer = service.complete(body | ends_at_once)
        assert (answer.status, len(answer.json["choices"])) == (200, body["n"])


def test_many_choices_leave_at_most_about_one_reply_of_debt(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, tokens_per_minute=1000)
    body = {"prompt": [5, 6], "n": 64, "max_tokens": 900} | NEVER_ENDS
    with connect(
        service.scheduler, request_bytes(COMPLETIONS, body, authorization="Bearer hog-key")
    ):
        assert service.ended(1)[0]["completion_tokens"] == 900
    lines = service.ended(64)
    refilled = max(line["total_ms"] for line in lines) / 60
    assert sum(line["completion_tokens"] for line in lines) <= 1000 + refilled + 900 + 256


@pytest.mark.parametrize(
    ("flag", "bypass_cache", "prompts"),
    [
        ("--prefix-cache=true", False, 1),
        ("--prefix-cache=true", True, 4),
        ("--prefix-cache=false", False, 4),
    ],
)
def test_the_bill_of_many_choices_is_their_usage(
    launch, tiny_model, tmp_path, flag, bypass_cache, prompts
):
    service = Service(launch, tiny_model, tmp_path, flag, tokens_per_minute=1000)
    body = {"prompt": ids(0, 300)["ids"], "n": 4, "max_tokens": 10, "bypass_cache": bypass_cache}
    usage = service.complete(body).json["usage"]
    assert usage["prompt_tokens"] == prompts * 300
    usage["cached_tokens"] = usage["prompt_tokens_details"]["cached_tokens"]
    metrics = fetch(service.scheduler, "/metrics", authorization="Bearer root-key").text
    for name in ("prompt_tokens", "cached_tokens", "completion_tokens"):
        assert sum(line[name] for line in service.ended(4)) == usage[name]
        assert (
            f'reprise_scheduler_{name}_total{{model="tiny",tenant="hog"}} {usage[name]}\n'
            in metrics
        )
    has_tokens_left = service.complete({"prompt": [5], "max_tokens": 1}).status == 200
    assert has_tokens_left == (prompts == 1)


def test_replies_of_unknown_length_leave_at_most_about_one_of_debt(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, tokens_per_minute=1000)
    request = {"tokens": ids(0, 4), "max_tokens": 2000, "sampling": NEVER_ENDS}
    with service.frozen():
        streams = [service.hog.stream(**request) for _ in range(4)]
        service.await_requests(4)

    def read(stream):
        with contextlib.suppress(grpc.RpcError):
            assert Reply.collect(stream).finish.completion_tokens == 2000
            for other in streams:
                other.cancel()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, streams))
    lines = service.ended(4)
    assert sorted(line["code"] for line in lines) == ["CANCELLED"] * 3 + ["OK"]
    refilled = max(line["total_ms"] for line in lines) / 60
    assert sum(line["completion_tokens"] for line in lines) <= 1000 + refilled + 2000 + 256


def test_a_reply_that_paused_for_its_quota_goes_on_as_it_would_have(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, tokens_per_minute=3000)
    request = {"tokens": ids(0, 4), "max_tokens": 257, "sampling": NEVER_ENDS | {"seed": 3}}
    whole = service.light.generate(**request)
    with service.frozen():
        # Their first grants, of 256 tokens each, come to a little over the quota.
        streams = [service.hog.stream(**request) for _ in range(12)]
        service.await_requests(12)
    for reply in map(Reply.collect, streams):
        assert (reply.digest, reply.token_ids) == (whole.digest, whole.token_ids)
        assert reply.finish.failovers == 0
    calls = Peer(service.worker).metrics()["prompt_tokens_total"] / 4
    assert calls > 1 + 12, "a reply that goes on after a pause is a new call to the worker"


def claims_earlier_replies(number):
    return {"chat": chat(f"{number} " * 40, *["a"] * 14)}


def is_unique(number):
    return {"tokens": ids(number, 200)}


@pytest.mark.parametrize("flood", [claims_earlier_replies, is_unique])
def test_a_flood_leaves_another_tenant_its_cache(launch, tiny_model, tmp_path, flood):
    service = Service(launch, tiny_model, tmp_path, "--kv-cache-tokens=4096")
    request = {"tokens": ids(0, 8 * 64 + 1), "max_tokens": 1}
    service.light.generate(**request)
    for number in range(40):
        service.hog.generate(**flood(number), max_tokens=1)
    assert service.light.generate(**request).start.cached_tokens == 8 * 64


def test_chats_that_only_claim_earlier_replies_are_kept_no_longer(launch, tiny_model, tmp_path):
    service = Service(launch, tiny_model, tmp_path, "--kv-cache-tokens=4096")
    for number in range(40):
        service.hog.generate(**claims_earlier_replies(number), max_tokens=1)
    for number in range(4):
        service.hog.generate(**is_unique(number), max_tokens=1)
    assert service.hog.generate(**is_unique(0), max_tokens=1).start.cached_tokens == 192
