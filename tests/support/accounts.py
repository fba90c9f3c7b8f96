"""Reads what a scheduler logs and counts of its requests."""

import json
import re

from support.http_client import fetch


def request_lines(scheduler):
    lines = map(json.loads, scheduler.log.split("\n")[:-1])
    return [line for line in lines if line["message"] == "request"]


def metric_sum(scheduler, name, key, **labels):
    """The sum of the series of reprise_scheduler_NAME with these labels, as `key` sees them."""
    text = fetch(scheduler, "/metrics", authorization=f"Bearer {key}").text
    return sum(
        float(value)
        for own, value in re.findall(rf"^reprise_scheduler_{name}(\{{.*\}})? (\S+)$", text, re.M)
        if labels.items() <= dict(re.findall(r'(\w+)="(.*?)"', own)).items()
    )
