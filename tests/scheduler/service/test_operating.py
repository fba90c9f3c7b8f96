"""What operators set and read: models for each tenant, aliases, timeouts, refusals and spans."""

import threading
from collections import Counter

import pytest
from support.accounts import metric_sum, request_lines
from support.collector import Collector
from support.http_client import COMPLETIONS, fetch
from support.programs import DEADLINE, run, wait_until
from support.protos import admin, inference
from support.rpc_errors import fails_with
from support.tenants import write_tenants

SHORT = {"text": "Hi", "max_tokens": 1}


@pytest.fixture(scope="module")
def service(launch_for_module, stand_in_for_module, tmp_path_factory):
    workers = [
        stand_in_for_module(model="large", aliases=["best", "either", "small"]),
        stand_in_for_module(model="small", aliases=["either"], fingerprint="f2"),
    ]
    tenants = write_tenants(
        tmp_path_factory.mktemp("tenants") / "tenants.json",
        root={"admin": True},
        cheap={"models": ["small"]},
        picky={"models": ["best"]},
        barred={"models": []},
        clumsy={},
        noisy={},
        brief={"models": ["small"], "max_tokens": 3},
    )
    return launch_for_module.scheduler(workers, tenants, "--max-request-bytes=4096")


def listed(service, tenant):
    answer = fetch(service, "/v1/models", authorization=f"Bearer {tenant}-key")
    return [model["id"] for model in answer.json["data"]]


def test_an_alias_stands_for_one_model_and_never_hides_a_name(service):
    client = service.client("root-key")
    assert listed(service, "root") == ["best", "either", "large", "small"]
    assert client.generate(model="best", **SHORT).start.model == "large"
    assert client.generate(model="small", **SHORT).start.model == "small"
    with fails_with("INVALID_ARGUMENT", "an alias of more than one"):
        client.generate(model="either", **SHORT)


@pytest.mark.parametrize(
    ("tenant", "own", "other", "names"),
    [
        ("cheap", "small", "large", ["either", "small"]),
        ("picky", "large", "small", ["best", "either", "large"]),
    ],
)
def test_a_tenant_uses_and_sees_only_its_models(service, tenant, own, other, names):
    client = service.client(f"{tenant}-key")
    assert listed(service, tenant) == names
    assert client.generate(**SHORT).start.model == own
    other_fingerprint = service.client("root-key").generate(model=other, **SHORT).start.fingerprint
    with fails_with("NOT_FOUND", "to this tenant"):
        client.generate(model=other, **SHORT)
    with fails_with("NOT_FOUND", "to this tenant"):
        client.tokenize(model=other, text="Hi")
    with fails_with("NOT_FOUND", "to this tenant"):
        request = inference.DetokenizeRequest(model=other, tokens=[5])
        client.inference.Detokenize(request, metadata=client.metadata)
    with fails_with("FAILED_PRECONDITION"):
        client.generate(fingerprint=other_fingerprint, **SHORT)


def test_a_tenants_longest_reply_lowers_a_default_and_refuses_a_wish(service):
    key = {"authorization": "Bearer brief-key"}
    body = {"prompt": "Hi", "ignore_eos": True}
    assert fetch(service, COMPLETIONS, body, **key).json["usage"]["completion_tokens"] == 3
    assert (
        fetch(service, COMPLETIONS, body | {"max_tokens": 4}, **key).error["param"] == "max_tokens"
    )


def test_an_empty_list_of_models_allows_none(service):
    assert listed(service, "barred") == []
    with fails_with("PERMISSION_DENIED", "may use no model"):
        service.client("barred-key").generate(**SHORT)


def test_every_refusal_is_logged_and_counted_once_without_the_requests_text(service):
    client, key = service.client("clumsy-key"), {"authorization": "Bearer clumsy-key"}
    for body in (b"{secret", b"secret" * 1000, {"prompt": "secret", "temperature": -1}):
        assert fetch(service, COMPLETIONS, body, **key).status in (400, 413)
    with fails_with("RESOURCE_EXHAUSTED"):
        client.generate(text="secret" * 1000)
    with fails_with("NOT_FOUND"):
        client.generate(text="secret", model="made-up", user='a"\n' * 200)
    with fails_with("PERMISSION_DENIED"):
        client.workers()
    assert (
        fetch(service, COMPLETIONS, {}, authorization="Bearer secret", x_request_id="7").status
        == 401
    )

    wait_until(lambda: request_lines(service)[-1]["client_request_id"] == "7", "all are logged")
    lines = [line for line in request_lines(service) if line["tenant"] == "clumsy"]
    assert [line["code"] for line in lines] == [
        *("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED") * 2,
        *("NOT_FOUND", "PERMISSION_DENIED"),
    ]
    assert lines[2]["cause"] == "bad field temperature"
    assert (lines[4]["model"], lines[4]["user"]) == ("made-up", ('a"\n' * 200)[:256])
    assert "secret" not in service.log
    # No request can make up a label's value.
    assert metric_sum(service, "requests_total", "root-key", tenant="clumsy", model="") == 6


@pytest.mark.parametrize(
    ("tenant", "metric", "ration"),
    [("", "unauthenticated_total", 10), ("noisy", "requests_total", 100)],
)
def test_a_flood_of_refusals_is_counted_and_cannot_fill_the_log(service, tenant, metric, ration):
    before = metric_sum(service, metric, "root-key")
    for _ in range(500):
        assert fetch(service, COMPLETIONS, b"", authorization=f"Bearer {tenant}-key").status >= 400
    assert metric_sum(service, metric, "root-key") == before + 500
    # A line is stamped just after it is allowed, which may be in the next second.
    seconds = Counter(
        line["time"][:19] for line in request_lines(service) if line["tenant"] == tenant
    )
    assert 0 < max(seconds.values()) <= ration + 1


def test_latencies_name_the_tenant_for_an_admin_and_are_pooled_for_others(service):
    for tenant in ("cheap", "picky"):
        service.client(f"{tenant}-key").generate(**SHORT)
    for name in ("queue_seconds_count", "time_to_first_token_seconds_bucket"):
        own = metric_sum(service, name, "root-key", tenant="cheap", model="small")
        assert (
            0
            < own
            < metric_sum(service, name, "root-key")
            == metric_sum(service, name, "cheap-key")
        )


def test_a_request_that_waits_too_long_is_refused_and_one_that_runs_is_not(launch, stand_in):
    worker, go_on = stand_in(slots=1), threading.Event()
    worker.before_token = lambda *_: go_on.wait(DEADLINE)
    scheduler = launch.scheduler([worker], "--queue-timeout=1s")
    running = scheduler.client().stream(**SHORT)
    assert next(running).HasField("start")

    answer = fetch(scheduler, COMPLETIONS, {"prompt": "Hi"})
    assert (answer.status, answer.headers["retry-after"]) == (429, "1")
    assert "within 1s" in answer.error["message"]
    go_on.set()
    assert list(running)[-1].finish.completion_tokens == 1
    assert scheduler.client().generate(**SHORT).finish.completion_tokens == 1
    assert len(worker.requests) == 2


def test_a_worker_that_cannot_be_undrained_says_so(service):
    client = service.client("root-key")
    request = admin.UndrainWorkerRequest(worker=client.workers()[0].address)
    with fails_with("FAILED_PRECONDITION", "restart it"):
        client.admin.UndrainWorker(request, metadata=client.metadata)


def test_a_collector_that_fails_costs_only_spans(launch, stand_in):
    with Collector().running() as collector:
        collector.status = 503
        flag = f"--otlp-endpoint={collector.url}/v1/traces"
        scheduler = launch.scheduler([stand_in()], flag, env={"no_proxy": "127.0.0.1"})
        client = scheduler.client()
        client.generate(**SHORT)
        wait_until(
            lambda: metric_sum(scheduler, "spans_dropped_total", "") == 4, "they are dropped"
        )

        collector.status = 200
        unsampled = f"00-{'a' * 32}-{'b' * 16}-00"
        assert fetch(scheduler, COMPLETIONS, {"prompt": "Hi"}, traceparent=unsampled).status == 200
        request_id = client.generate(**SHORT).start.request_id
        with fails_with("NOT_FOUND"):
            client.generate(model="other", **SHORT)
        assert scheduler.stop() == 0
    assert [span.trace_id.hex() for span in collector.spans[:4]] == [request_id] * 4
    assert [(span.name, span.status.message) for span in collector.spans[4:]] == [
        ("request", "NOT_FOUND"),
        ("queue", ""),
    ]
    assert collector.spans[4].status.code == collector.spans[4].status.STATUS_CODE_ERROR

    refused = run("reprise-scheduler", "--otlp-endpoint=localhost:4317")
    assert (refused.returncode, "OTLP over HTTP" in refused.stderr) == (2, True)
