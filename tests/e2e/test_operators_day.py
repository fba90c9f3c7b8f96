"""A day of running a service, through the commands and the routes of the manual alone."""

import contextlib
import json
import re
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

from support.accounts import metric_sum, request_lines
from support.adapters import write_adapter
from support.collector import Collector, attributes_of
from support.http_client import CHAT, COMPLETIONS, fetch
from support.programs import DEADLINE, ROOT, freeze, reserved_port, run, wait_until

COUNTS = ("prompt_tokens", "cached_tokens", "completion_tokens")
MODELS = ("tiny", "tuned")
QUESTION = "Tell me a short story about a river, a bridge and a town. " * 12
TRACE, PARENT = "0123456789abcdef" * 2, "1f" * 8


def new_key():
    return dict(map(str.split, run("reprise", "tenants", "new-key").stdout.splitlines()))


class Operator:
    def __init__(self, folder):
        self.file, self.admin = folder / "tenants.json", new_key()
        self.tenants = {"ops": {"key_sha256": self.admin["key_sha256"], "admin": True}}
        self.scheduler = None
        self.bill = Counter()  # From the replies' usage, by tenant, model and count.
        self.save()

    def save(self):
        entries = [{"name": name} | fields for name, fields in self.tenants.items()]
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps({"tenants": entries}))
        assert run("reprise", "tenants", "check", draft).returncode == 0
        draft.rename(self.file)

    def accepts(self, key):
        return (
            fetch(self.scheduler, "/v1/models", authorization=f"Bearer {key['key']}").status == 200
        )

    def add_tenants(self, **quotas):
        keys = {name: new_key() for name in quotas}
        for name, key in keys.items():
            self.tenants[name] = {"key_sha256": key["key_sha256"]} | quotas[name]
        self.save()
        wait_until(lambda: all(map(self.accepts, keys.values())), "the keys work")
        return {name: key | {"tenant": name} for name, key in keys.items()}

    def command(self, *words, stdin=""):
        address = f"--address={self.scheduler.address}"
        return run(
            "reprise", *words, address, stdin=stdin, env={"REPRISE_API_KEY": self.admin["key"]}
        )

    def states(self):
        fleet = json.loads(self.command("status", "--json").stdout)
        return [worker["state"].removeprefix("WORKER_STATE_") for worker in fleet["workers"]]

    def ask(self, key, headers=None, **options):
        body = {"messages": [{"role": "user", "content": QUESTION}], "seed": 1, "max_tokens": 4}
        return self.send(key, CHAT, body | {"ignore_eos": True} | options, headers)

    def send(self, key, route, body, headers=None):
        headers = {"authorization": f"Bearer {key['key']}"} | (headers or {})
        answer = fetch(self.scheduler, route, body, **headers)
        if answer.status == 200:
            reply = answer.events[-2] if body.get("stream") else answer.json
            usage = reply["usage"] | reply["usage"]["prompt_tokens_details"]
            self.bill.update({(key["tenant"], reply["model"], c): usage[c] for c in COUNTS})
        return answer


def cached(answer):
    return answer.json["usage"]["prompt_tokens_details"]["cached_tokens"]


def rotate_the_key(operator, old):
    new = new_key() | {"tenant": "shop"}
    operator.tenants["shop"]["key_sha256"] = [old["key_sha256"], new["key_sha256"]]
    operator.save()
    wait_until(lambda: operator.accepts(new), "the new key works")
    assert cached(operator.ask(new)) == cached(operator.ask(old)) > 0
    operator.tenants["shop"]["key_sha256"] = new["key_sha256"]
    operator.save()
    wait_until(lambda: not operator.accepts(old), "the old key is revoked")
    return new


def ask_in_other_ways(operator, shop):
    assert operator.ask(shop, n=3).status == 200
    assert operator.ask(shop, stream=True, stream_options={"include_usage": True}).status == 200
    scoring = {"prompt": [QUESTION, "Hi"], "echo": True, "logprobs": 1, "max_tokens": 0}
    assert operator.send(shop, COMPLETIONS, scoring).status == 200
    assert operator.command("admin", "load-adapter", "tuned", "tuned").returncode == 0
    assert operator.ask(shop, model="tuned").json["model"] == "tuned"
    assert operator.command("admin", "unload-adapter", "tuned").returncode == 0


def hit_each_quota(operator, workers):
    """Returns the tenant of each request that was refused."""
    keys = operator.add_tenants(
        rate={"requests_per_minute": 2},
        tokens={"tokens_per_minute": 10},
        short={"max_tokens": 3},
        other={"models": ["another"]},
        single={"max_concurrent": 1},
        patient={"max_queued": 1},
    )
    answers = [operator.ask(keys["rate"]) for _ in range(3)]
    assert [answer.status for answer in answers] == [200, 200, 429]
    assert [a.headers["x-ratelimit-remaining-requests"] for a in answers] == ["1", "0", "0"]
    assert 0 < int(answers[2].headers["retry-after"]) <= 30

    answers = [operator.ask(keys["tokens"]) for _ in range(2)]
    assert [answer.status for answer in answers] == [200, 429]
    assert answers[0].headers["x-ratelimit-limit-tokens"] == "10"
    assert re.fullmatch(r"\d+m[\d.]+s", answers[0].headers["x-ratelimit-reset-tokens"])

    assert "limit of 3" in operator.ask(keys["short"]).error["message"]
    assert operator.ask(keys["short"], max_tokens=None, min_tokens=4).error["param"] == "min_tokens"
    assert operator.ask(keys["short"], max_tokens=None).json["usage"]["completion_tokens"] == 3
    assert operator.ask(keys["other"], model="tiny").status == 404

    # Frozen workers keep requests open, and have one slot each.
    with ThreadPoolExecutor(6) as pool:
        for worker in workers:
            freeze(worker.process.pid)
        answers = as_completed(pool.submit(operator.ask, keys["single"]) for _ in range(2))
        assert "1 requests at once" in next(answers).result().error["message"]
        crowd = [pool.submit(operator.ask, keys["patient"]) for _ in range(4)]
        assert "1 queued requests" in next(as_completed(crowd)).result().error["message"]
        for worker in workers:
            worker.process.send_signal(signal.SIGCONT)
        assert next(answers).result().status == 200
    crowded_out = sum(answer.result().status == 429 for answer in crowd)
    assert crowded_out < len(crowd)
    return ["rate", "tokens", "short", "short", "other", "single"] + ["patient"] * crowded_out


def drain_and_undrain(operator, shop):
    first, last = (
        w["address"] for w in json.loads(operator.command("status", "--json").stdout)["workers"]
    )
    assert operator.command("admin", "drain", first).returncode == 0
    assert operator.ask(shop).json["reprise"]["worker"] == last
    for answer in ("", "n\n"):
        refused = operator.command("admin", "drain", last, stdin=answer)
        assert (refused.returncode, "the last worker" in refused.stdout) == (1, True)
    assert operator.states() == ["DRAINING", "READY"]
    assert operator.command("admin", "drain", last, stdin="y\n").returncode == 0
    assert (fetch(operator.scheduler, "/health").status, operator.ask(shop).status) == (503, 503)

    assert operator.command("admin", "undrain", first).returncode == 0
    assert fetch(operator.scheduler, "/health").status == 200
    assert operator.ask(shop).json["reprise"]["worker"] == first
    assert operator.command("admin", "undrain", last).returncode == 0
    assert operator.states() == ["READY", "READY"]


def metrics_of(operator):
    scheduler, key = operator.scheduler, operator.admin["key"]
    return Counter(
        {
            (tenant, model, c): metric_sum(scheduler, f"{c}_total", key, tenant=tenant, model=model)
            for tenant in operator.tenants
            for model in MODELS
            for c in COUNTS
        }
    )


def bill_of(log, folder):
    """By the guide's command."""
    guide = (ROOT / "docs/guides/operate.md").read_text().split("## Make a bill")[1]
    (folder / "scheduler.log").write_text(log)
    command = ["sh", "-c", re.search(r"```sh\n(.*?)```", guide, re.S)[1]]
    rows = map(
        json.loads, subprocess.check_output(command, cwd=folder, timeout=DEADLINE).splitlines()
    )
    return Counter(
        {(r["tenant"], r["model"], c): r[c.removesuffix("_tokens")] for r in rows for c in COUNTS}
    )


def test_a_day_in_the_life(launch, tiny_model, tmp_path):
    operator = Operator(tmp_path)
    adapters = write_adapter(tmp_path / "lora/tuned", tiny_model).parent
    with contextlib.ExitStack() as stack:
        collector = stack.enter_context(Collector().running())
        ports = [stack.enter_context(reserved_port()) for _ in range(2)]

        def start_worker(port):
            flags = [f"--grpc-port={port}", f"--kv-dir={tmp_path}/kv-{port}", "--threads=1"]
            return launch.worker(tiny_model, *flags, "--slots=1", f"--adapter-root={adapters}")

        def start_scheduler():
            flags = [f"--tenants={operator.file}", f"--otlp-endpoint={collector.url}"]
            return launch.scheduler(workers, *flags, env={"no_proxy": "127.0.0.1"})

        workers = [start_worker(port) for port in ports]
        morning = operator.scheduler = start_scheduler()

        shop = first_key = operator.add_tenants(shop={})["shop"]
        headers = {"x_request_id": "order 17", "traceparent": f"00-{TRACE}-{PARENT}-01"}
        first = operator.ask(shop, headers, user="ann", conversation_id="c1")
        shop = rotate_the_key(operator, shop)
        ask_in_other_ways(operator, shop)
        refusals = Counter(hit_each_quota(operator, workers))
        drain_and_undrain(operator, shop)
        refusals["shop"] += 1

        # The upgrade, in the manual's order.
        for index, port in enumerate(ports):
            assert workers[index].stop() == 0
            assert operator.ask(shop).json["reprise"]["digest"] == first.json["reprise"]["digest"]
            workers[index] = start_worker(port)
            wait_until(lambda: operator.states() == ["READY", "READY"], "the worker is back")
        counted = metrics_of(operator)
        assert morning.stop() == 0
        evening = operator.scheduler = start_scheduler()
        warm = operator.ask(shop, conversation_id="c1")
        assert warm.json["reprise"]["digest"] == first.json["reprise"]["digest"]
        assert cached(warm) > 0

        purge = operator.command("admin", "purge", "shop")
        assert re.search(r"Chunks: [1-9]\d*. Conversations: [1-9]", purge.stdout), purge.stderr
        assert cached(operator.ask(shop)) == 0
        counted += metrics_of(operator)
        assert evening.stop() == 0

    lines = request_lines(morning) + request_lines(evening)
    assert +bill_of(morning.log + evening.log, tmp_path) == counted == +operator.bill
    assert (
        Counter(line["tenant"] for line in lines if line["tenant"] and line["code"] != "OK")
        == refusals
    )
    assert "rp-" not in morning.log + evening.log

    (line,) = (line for line in lines if line["request_id"] == first.headers["x-request-id"])
    expected = {"client_request_id": "order 17", "trace_id": TRACE, "user": "ann", "model": "tiny"}
    expected |= {"conversation_id": "c1", "finish_reason": "length"}
    assert line.items() >= (expected | {"key_sha256": first_key["key_sha256"][:12]}).items()
    assert 0 <= line["queue_ms"] <= line["first_token_ms"] <= line["total_ms"]

    request, *stages = (span for span in collector.spans if span.trace_id.hex() == TRACE)
    assert (request.name, request.parent_span_id.hex()) == ("request", PARENT)
    assert [(span.name, span.parent_span_id) for span in stages] == [
        (name, request.span_id) for name in ("queue", "prefill", "decode")
    ]
    times = [request.start_time_unix_nano, *(span.end_time_unix_nano for span in stages)]
    assert [span.start_time_unix_nano for span in stages] == times[:-1]
    assert times == sorted(times)
    assert times[-1] == request.end_time_unix_nano
    traced = [attributes_of(span) for span in collector.spans if span.name == "request"]
    assert sum(each["gen_ai.usage.output_tokens"] for each in traced) == sum(
        line["completion_tokens"] for line in lines
    )
