"""The Helm chart's objects, as Helm and a real API server judge them."""

import json
import re

import pytest
import yaml
from deploy.chart import (
    CHART,
    CPU,
    NAMESPACE,
    PROFILES,
    container,
    helm,
    of_kind,
    pods,
    render,
    settings,
    try_helm,
)
from support.kube_api import KubeApi
from support.programs import ROOT, run

# The server knows these only where their operators are installed.
CUSTOM_KINDS = ("LeaderWorkerSet", "ServiceMonitor", "PrometheusRule")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with KubeApi(tmp_path_factory.mktemp("kubernetes")) as server:
        server.start()
        # The server then warns of any pod that falls short of the strictest security standard.
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        assert server.call("/api/v1/namespaces", namespace)[0] == 201
        classes = {
            "scheduling.k8s.io/v1/priorityclasses": {"metadata": {"name": "serving"}, "value": 9},
            "node.k8s.io/v1/runtimeclasses": {"metadata": {"name": "nvidia"}, "handler": "nvidia"},
        }
        for path, body in classes.items():
            assert server.call(f"/apis/{path}", body)[0] == 201
        yield server


def admitted(api, manifest):
    status, warning, answer = api.dry_run(manifest, NAMESPACE)
    assert (status, warning) == (201, None), answer
    return json.loads(answer)


def admitted_pods(api, manifests):
    """As the server would store them, with the claim that a StatefulSet adds."""
    claim = {"name": "kv", "persistentVolumeClaim": {"claimName": "kv"}}
    stored = {}
    for name, template in pods(manifests).items():
        volumes = template["spec"]["volumes"] or []
        if all(volume["name"] != "kv" for volume in volumes):
            volumes = [*volumes, claim]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": name}}
        stored[name] = admitted(api, pod | {"spec": template["spec"] | {"volumes": volumes}})
    return stored


@pytest.mark.parametrize("profile", PROFILES)
def test_helm_and_the_api_server_accept_it(api, profile):
    helm("lint", "--strict", CHART, *PROFILES[profile])
    manifests = render(*PROFILES[profile])
    for manifest in manifests:
        if manifest["kind"] not in CUSTOM_KINDS:
            admitted(api, manifest)
    for pod in admitted_pods(api, manifests).values():
        # Whatever a worker writes, with its root read-only, must lie on a volume.
        variables = {each["name"]: each.get("value") for each in container(pod).get("env", [])}
        mounts = [
            m["mountPath"] for m in container(pod).get("volumeMounts", []) if not m.get("readOnly")
        ]
        if container(pod)["name"] == "worker":
            assert variables["XDG_CACHE_HOME"].startswith(tuple(f"{path}/" for path in mounts))


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("worker.replica=5", "'replica' not allowed"),
        ("autoscale.enabled=true", "'autoscale' not allowed"),
        ("worker.resources.request.cpu=1", "'request' not allowed"),
        ("extraModels.b.model.name=b,extraModels.b.worker.gpu=1", "'gpu' not allowed"),
        ("extraModels.b.model.servedName=b", "missing property 'name'"),
        (f"extraModels.{'b' * 40}.model.name=b", "shorten this key"),
        ("extraModels.b.model.name=b,autoscaling.enabled=true", "cannot be used with extraModels"),
        ("model.kvDtype=auto", "/model/kvDtype"),
        ("worker.gpus=3", "/worker/gpus"),
        ("worker.gpus=8,worker.slices=4", "too few for a worker of 8 ranks"),
        ("worker.hosts=8", "set worker.gpus to 1"),
        ("worker.resources.requests.memory=32GB", "/worker/resources/requests/memory"),
        ("model.readOnly=true", "needs a model.claimName"),
        (r"worker.podLabels.app\.kubernetes\.io/name=x", "by which the chart selects"),
    ],
)
def test_a_mistake_in_the_values_is_named(setting, complaint):
    result = try_helm("template", CHART, *settings(setting))
    assert result.returncode == 1
    assert complaint in result.stderr


def test_production_settings_reach_every_pod(api):
    manifests = render(*PROFILES["hosts"])
    (account,) = (admitted(api, each) for each in of_kind(manifests, "ServiceAccount"))
    assert account["metadata"]["annotations"] == {"role": "reader"}
    stored = admitted_pods(api, manifests)
    assert set(stored) == {"scheduler", "worker", "rank"}
    for pod in stored.values():
        metadata, spec = pod["metadata"], pod["spec"]
        assert (metadata["annotations"]["owner"], metadata["labels"]["team"]) == ("platform", "ml")
        assert (spec["priority"], spec["runtimeClassName"]) == (9, "nvidia")
        assert spec["serviceAccountName"] == account["metadata"]["name"]
        assert "zone" in json.dumps(spec["affinity"]["nodeAffinity"])
        assert spec["tolerations"][0]["key"] == "dedicated"
        assert {"name": "extra", "mountPath": "/extra"} in container(pod)["volumeMounts"]
        assert {"name": "NCCL_DEBUG", "value": "WARN"} in container(pod)["env"]


@pytest.mark.parametrize(
    ("setting", "request_", "limit"),
    [
        ("worker.kvHostGb=64", "96Gi", None),
        ("worker.kvHostGb=0.5,worker.resources.limits.memory=40Gi", "33280Mi", "41472Mi"),
        ("worker.kvHostGb=1,worker.resources.requests.memory=1.5G", "2455Mi", None),
        ("worker.kvHostGb=2,worker.resources.requests=null", "2Gi", None),
    ],
)
def test_the_host_cache_is_added_to_the_memory(api, setting, request_, limit):
    resources = container(admitted_pods(api, render(*settings(setting)))["worker"])["resources"]
    assert (resources["requests"]["memory"], resources["limits"].get("memory")) == (request_, limit)


def test_a_rollout_waits_for_the_slowest_worker(api):
    (deployment,) = of_kind(render(*PROFILES["models"]), "Deployment")
    assert admitted(api, deployment)["spec"]["progressDeadlineSeconds"] > 4000


def test_adapters_belong_to_one_model_and_their_root_to_all():
    adapters = settings("model.adapters={a=/models/a,b=owner/b},model.adapterRoot=/models/lora")
    by_component = pods(render(*PROFILES["models"], *adapters))
    flags = {
        component: [flag for flag in container(pod)["args"] if flag.startswith("--adapter")]
        for component, pod in by_component.items()
    }
    assert flags["worker"] == ["--adapters=a=/models/a,b=owner/b", "--adapter-root=/models/lora"]
    assert flags["model-small"] == ["--adapter-root=/models/lora"]


def test_every_rank_gets_its_models_number_formats():
    formats = settings("model.kvDtype=fp8,model.activations=fp8,worker.hosts=2,worker.gpus=1")
    flags = {
        component: [flag for flag in container(pod)["args"] if flag.endswith("=fp8")]
        for component, pod in pods(render(*PROFILES["models"], *formats)).items()
    }
    assert flags["worker"] == flags["rank"] == ["--kv-dtype=fp8", "--activations=fp8"]
    # Another model may have no FP8 weights, and would then refuse to start.
    assert flags["model-small"] == flags["model-small-rank"] == ["--kv-dtype=fp8"]


def test_every_rank_of_one_model_gets_its_drafter():
    drafter = settings("model.drafter=owner/eagle,worker.hosts=2,worker.gpus=1")
    drafting = {
        component
        for component, pod in pods(render(*PROFILES["models"], *drafter)).items()
        if "--draft-model=owner/eagle" in container(pod)["args"]
    }
    assert drafting == {"worker", "rank"}


def test_numbers_in_a_values_file_keep_their_meaning(api, tmp_path):
    words = {"extraArgs": ["--max-unread-bytes", 8388608]}
    values = {"scheduler": words, "worker": words | {"kvDiskGb": "0"}}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    manifests = render(f"--values={tmp_path}/values.yaml")
    for pod in admitted_pods(api, manifests).values():
        assert container(pod)["args"][-2:] == ["--max-unread-bytes", "8388608"]
    assert "/kv" not in json.dumps(manifests)
    assert "volumeClaimTemplates" not in json.dumps(manifests)


def selects(selector, labelled):
    labels = labelled["metadata"]["labels"]
    return selector["matchLabels"].items() <= labels.items() and all(
        (labels[rule["key"]] in rule["values"]) == (rule["operator"] == "In")
        for rule in selector.get("matchExpressions", [])
    )


def test_each_pod_of_each_model_has_one_budget_and_one_policy():
    manifests = render(*PROFILES["models"])
    assert len(pods(manifests)) == 4
    for pod in pods(manifests).values():
        for kind, key in (("PodDisruptionBudget", "selector"), ("NetworkPolicy", "podSelector")):
            assert sum(selects(each["spec"][key], pod) for each in of_kind(manifests, kind)) == 1


def test_prometheus_scrapes_each_server_once_and_gets_the_alerts():
    manifests = render(*PROFILES["models"], *settings("monitoring.serviceMonitor=true"))
    (monitor,) = of_kind(manifests, "ServiceMonitor")
    (endpoint,) = monitor["spec"]["endpoints"]
    scraped = [
        (name, port["containerPort"])
        for service in of_kind(manifests, "Service")
        if selects(monitor["spec"]["selector"], service)
        for offered in service["spec"]["ports"]
        if offered["name"] == endpoint["port"]
        for name, pod in pods(manifests).items()
        if selects({"matchLabels": service["spec"]["selector"]}, pod)
        for port in container(pod)["ports"]
        if port["name"] == offered["targetPort"]
    ]
    assert sorted(scraped) == [("model-small", 9400), ("scheduler", 9401), ("worker", 9400)]

    (rule,) = of_kind(render(*PROFILES["everything"]), "PrometheusRule")
    assert rule["metadata"]["labels"]["release"] == "prometheus"
    assert rule["spec"] == yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())


def test_the_api_server_would_refuse_a_misspelt_field(api):
    (deployment,) = (manifest for manifest in render() if manifest["kind"] == "Deployment")
    deployment["spec"]["replica"] = 1
    status, _, answer = api.dry_run(deployment, NAMESPACE)
    assert status == 400
    assert "spec.replica" in answer


def test_the_defaults_are_four_gpu_workers_that_schedulers_find_by_dns():
    manifests = render()
    scheduler, worker = (pods(manifests)[name] for name in ("scheduler", "worker"))
    assert worker["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 4}
    name = re.search(r"dns:///([\w-]+)\.chat\.svc", json.dumps(scheduler))[1]
    (service,) = (m for m in manifests if m["kind"] == "Service" and m["metadata"]["name"] == name)
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"] == worker["metadata"]["labels"]


def test_the_chart_has_the_programs_version():
    version = run("reprise", "--version").stdout.split()[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    for options in ([], CPU):
        for template in pods(render(*options)).values():
            assert template["spec"]["containers"][0]["image"].endswith(f":{version}")
