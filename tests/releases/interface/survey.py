"""Observes the whole interface of the present build."""

import json
from pathlib import Path

from releases import tenants
from releases.interface import commands, flags, grpc_api, http_api
from releases.interface.facts import Facts, Topics, of_json, of_metrics
from releases.release import Release
from releases.service import CHAT, GrpcClient, Server, started_apart, worker_flags
from support.programs import wait_until

_TRACE_ID = "0123456789abcdef" * 2


def _of_request_log(scheduler: Server) -> Facts:
    parent = f"00-{_TRACE_ID}-{'1' * 16}-01"
    scheduler.fetch(CHAT, http_api.HELLO, tenants.SHOP, traceparent=parent)

    def traced() -> list[str]:
        return [line for line in scheduler.log.read_text().split("\n")[:-1] if _TRACE_ID in line]

    return of_json(json.loads(wait_until(traced, "the request is logged")[0]))


def _naming_no_tenant(metrics: str) -> Facts:
    facts = of_metrics(metrics)
    return {fact for fact in facts if f"{fact.split()[0]} has tenant" not in facts}


def _while_draining(worker: Server, scheduler: Server, client: GrpcClient) -> Topics:
    drained = grpc_api.of_call(client, "Admin.DrainWorker", tenants.OPS, worker=worker.address)
    for server in (worker, scheduler):
        wait_until(lambda server=server: server.fetch("/readyz").status == 503, "it is unready")
    return {
        "gRPC: DrainWorker": drained,
        "gRPC: no worker": grpc_api.of_call(client, "Inference.Generate", tenants.LAB, text="Hi"),
        "HTTP: no worker": http_api.of_response(scheduler.fetch(CHAT, http_api.HELLO, tenants.LAB)),
    }


def survey(release: Release, scratch: Path) -> Topics:
    """Uses the release's tenants file and descriptors."""
    model = release.checkpoint("dictated", scratch)
    settings = [f"--tenants={release.tenants}", f"--max-request-bytes={http_api.MAX_REQUEST_BYTES}"]
    topics = flags.observe()
    with started_apart(worker_flags(model, "cpu"), settings) as (worker, scheduler):
        client = GrpcClient(scheduler, release.descriptors)
        topics |= http_api.observe(scheduler)
        topics |= grpc_api.observe(scheduler, client)
        topics["the log of a request"] = _of_request_log(scheduler)
        # The commands come later, since they may leave series that depend on timing.
        for name, server in (("worker", worker), ("scheduler", scheduler)):
            metrics = server.fetch("/metrics", key=tenants.OPS).text
            topics[f"metrics of the {name}"] = of_metrics(metrics)
        topics["metrics that need no key"] = _naming_no_tenant(scheduler.fetch("/metrics").text)
        for path in ("/healthz", "/readyz"):
            topics[f"HTTP: a worker's {path}"] = http_api.of_response(worker.fetch(path))
        topics |= commands.observe(scheduler, model, scratch)
        topics |= _while_draining(worker, scheduler, client)
        for name, server in (("reprise-scheduler", scheduler), ("reprise-worker", worker)):
            topics[f"{name}: SIGTERM"] = {f"the exit status is {server.stop()}"}
    return topics
