"""The alert rules and the dashboard, against what real servers export."""

import json
import re
import subprocess

import pytest
import yaml
from support.http_client import fetch
from support.programs import DEADLINE, ROOT

MONITORING = ROOT / "deploy/monitoring"


def promtool(*arguments, stdin=None):
    command = ["promtool", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def exported(launch_for_module, tiny_model):
    worker = launch_for_module.worker(tiny_model, "--metrics-port=0")
    scheduler = launch_for_module.scheduler([worker])
    scheduler.client().generate(text="Hello", max_tokens=4)
    return fetch(scheduler, "/metrics").text + fetch(worker, "/metrics").text


def test_promtool_accepts_the_metrics(exported):
    promtool("check", "metrics", stdin=exported)


# Each series' values in a healthy service, and in one with every fault.
SERIES = {
    "scheduler_ready": ("1+0x30", "0+0x30"),
    'scheduler_workers{state="unreachable"}': ("0+0x30", "1+0x30"),
    'scheduler_workers{state="draining"}': ("0+0x30", "1+0x30"),
    'scheduler_requests_total{code="OK"}': ("0+1000x30", "0+1000x30"),
    'scheduler_requests_total{code="INVALID_ARGUMENT"}': ("0+100x30", "0+0x30"),
    'scheduler_requests_total{code="UNAVAILABLE"}': ("0+1x30", "0+100x30"),
    "scheduler_failovers_total": ("16+0x30", "0+1x30"),
    "scheduler_requests_waiting": ("2+0x30", "80+0x30"),
    "scheduler_requests_running": ("100+0x30", "100+0x30"),
    'scheduler_time_to_first_token_seconds_bucket{le="1"}': ("0+9x30", "0+0x30"),
    'scheduler_time_to_first_token_seconds_bucket{le="30"}': ("0+9x30", "0+9x30"),
    'scheduler_time_to_first_token_seconds_bucket{le="+Inf"}': ("0+9x30", "0+9x30"),
    "scheduler_tenants_file_rejected": ("0+0x30", "1+0x30"),
    "scheduler_log_lines_dropped_total": ("7+0x30", "0+9x30"),
    'scheduler_audits_total{outcome="held"}': ("0+9x30", "0+9x30"),
    'scheduler_audits_total{outcome="mismatch"}': ("0+0x30", "0+0x20 1+0x9"),
    'scheduler_audits_total{outcome="skipped"}': ("0+1x30", "0+20x30"),
    "scheduler_receipts_dropped_total": ("2+0x30", "0+1x30"),
    "worker_preemptions_total": ("0+1x30", "0+60x30"),
    "worker_adapter_displacements_total": ("5+0x30", "0+9x30"),
    "worker_disk_errors_total": ("3+0x30", "0+1x30"),
}


@pytest.mark.parametrize("faulty", [False, True])
def test_each_alerts_condition_holds_only_under_its_fault(tmp_path, faulty):
    promtool("check", "rules", MONITORING / "alerts.yaml")
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    samples = [{"labels": "{}", "value": 1}] if faulty else []
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f"reprise_{name}", "values": values[faulty]}
            for name, values in SERIES.items()
        ],
        "promql_expr_test": [
            {"expr": f"count({rule['expr']})", "eval_time": "30m", "exp_samples": samples}
            for rule in group["rules"]
        ],
    }
    (tmp_path / "test.json").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.json")


def dashboard_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_the_dashboards_queries_parse(tmp_path):
    rules = [
        {"record": f"query{index}", "expr": query.replace("$__rate_interval", "1m")}
        for index, query in enumerate(dashboard_queries())
    ]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.json")


def test_every_metric_that_is_named_exists(exported):
    files = [MONITORING / "alerts.yaml", *ROOT.glob("deploy/helm/**/*.yaml")]
    text = " ".join([*dashboard_queries(), *(file.read_text() for file in files)])
    named = set(re.findall(r"reprise_\w+", text))
    assert len(named) > 15
    assert named - set(re.findall(r"^reprise_\w+", exported, re.MULTILINE)) == set()


def test_the_metrics_that_stand_for_vllms_exist(exported):
    named = set(re.findall(r"reprise_\w+", (ROOT / "docs/guides/from-vllm.md").read_text()))
    assert len(named) > 10
    assert named - set(re.findall(r"^# TYPE (\w+)", exported, re.MULTILINE)) == set()


def test_every_label_that_the_dashboard_groups_by_exists(exported):
    groupings = re.findall(r"by \((\w+)[, le]*\) \((?:rate\()?(\w+)", " ".join(dashboard_queries()))
    assert groupings
    for label, metric in groupings:
        assert re.search(rf"^{metric}{{.*\b{label}=", exported, re.MULTILINE), (metric, label)
