"""The Helm chart: as Helm and a real API server judge it, and with its containers run here."""

import hashlib
import json
import re
import shutil
import ssl
import subprocess
import urllib.request
from types import SimpleNamespace

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.certificates import Authority
from support.http_client import fetch
from support.kube_api import KubeApi
from support.programs import DEADLINE, ROOT, free_port, program, run, wait_until

CHART = ROOT / "deploy/helm/reprise"
NAMESPACE = "chat"


def settings(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


CPU = [f"--values={CHART}/values-cpu.yaml"]
SECURED = settings("tls.secretName=public", "workerTls.secretName=private", "worker.kvDiskGb=1")
PROFILES = {
    "default": [],
    "cpu": CPU + settings("tenants.allowUnauthenticated=true"),
    "everything": SECURED
    + settings(
        "autoscaling.enabled=true",
        "model.claimName=weights",
        "model.hubTokenSecret=hub",
        "worker.kvStorageClass=fast",
        "worker.extraEnv[0].name=NCCL_DEBUG,worker.extraEnv[0].value=WARN",
        "networkPolicy.clients[0].podSelector.matchLabels.role=client",
        "networkPolicy.scrapers[0].namespaceSelector.matchLabels.role=monitoring",
    ),
    "hosts": SECURED + settings("worker.hosts=4", "worker.gpus=1", "autoscaling.enabled=true"),
}


def helm(*arguments):
    result = subprocess.run(["helm", *arguments], capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(*options):
    text = helm("template", "demo", CHART, f"--namespace={NAMESPACE}", *options)
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def pods(manifests):
    """The pod templates, by component."""
    specs = [
        manifest["spec"].get("leaderWorkerTemplate", manifest["spec"]) for manifest in manifests
    ]
    names = ("template", "leaderTemplate", "workerTemplate")
    templates = [spec[name] for spec in specs for name in names if name in spec]
    return {t["metadata"]["labels"]["app.kubernetes.io/component"]: t for t in templates}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with KubeApi(tmp_path_factory.mktemp("kubernetes")) as server:
        server.start()
        # The server then warns of any pod that falls short of the strictest security standard.
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        assert server.call("/api/v1/namespaces", namespace)[0] == 201
        yield server


@pytest.mark.parametrize("profile", PROFILES)
def test_helm_and_the_api_server_accept_it(api, profile):
    helm("lint", "--strict", CHART, *PROFILES[profile])
    manifests = render(*PROFILES[profile])
    # The server does not know a LeaderWorkerSet, but it can judge the pods that one would make.
    known = [manifest for manifest in manifests if manifest["kind"] != "LeaderWorkerSet"]
    known += [
        template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
        for name, template in pods(manifests).items()
        if profile == "hosts"
    ]
    for manifest in known:
        status, warning, answer = api.dry_run(manifest, NAMESPACE)
        assert (status, warning) == (201, None), answer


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


class LocalCluster:
    """Runs containers' own commands as processes. Only addresses and mount points are changed."""

    def __init__(self, launch, folder):
        self._launch, self._folder = launch, folder
        self.ports = {port: free_port() for port in (50051, 50052, 50053, 8000, 9400, 9401)}
        self.authority = Authority(folder)
        certificate, key = self.authority.issue("reprise-worker")
        tls = {"tls.crt": certificate, "tls.key": key, "ca.crt": self.authority.path}
        tenants = folder / "tenants.json"
        tenant = {"name": "a", "key_sha256": hashlib.sha256(b"key").hexdigest()}
        tenants.write_text(json.dumps({"tenants": [tenant]}))
        self._secrets = {"public": tls, "private": tls, "reprise-tenants": {tenants.name: tenants}}

    def start(self, pod, **variables):
        (container,) = pod["spec"]["containers"]
        secrets = {
            v["name"]: v["secret"] for v in pod["spec"].get("volumes") or [] if "secret" in v
        }
        text = "\n".join(container["args"])
        text = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)
        text = re.sub(r"0\.0\.0\.0|[\w.-]+\.svc", "127.0.0.1", text)
        text = re.sub(r"(?<=[=:])\d{4,5}$", lambda m: str(self.ports[int(m[0])]), text, flags=re.M)
        for mount in container.get("volumeMounts") or []:
            local = self._folder / mount["name"]
            local.mkdir(exist_ok=True)
            if secret := secrets.get(mount["name"]):
                for key, source in self._secrets[secret["secretName"]].items():
                    shutil.copy(source, local / key)
            text = text.replace(f"={mount['mountPath']}/", f"={local}/")
        return self._launch.start(program(*container["command"]), *text.split("\n"), wait=False)

    def passes(self, probe):
        if check := probe.get("grpc"):
            with grpc.insecure_channel(f"127.0.0.1:{self.ports[check['port']]}") as channel:
                request = health_pb2.HealthCheckRequest(service=check.get("service"))
                answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=DEADLINE)
            return answer.status == answer.SERVING
        check = probe["httpGet"]
        url = (
            f"{check.get('scheme', 'http')}://127.0.0.1:{self.ports[check['port']]}{check['path']}"
        )
        context = ssl.create_default_context(cafile=self.authority.path)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        try:
            return urllib.request.build_opener(*handlers).open(url, timeout=DEADLINE).status == 200
        except urllib.error.HTTPError:
            return False


@pytest.mark.parametrize(
    "options",
    [PROFILES["cpu"], CPU + SECURED, CPU + settings("worker.hosts=2")],
    ids=["open", "secured", "hosts"],
)
def test_the_rendered_commands_chat_and_pass_their_probes(launch, tiny_model, tmp_path, options):
    extra = settings(f"model.name={tiny_model}", "worker.extraArgs={--threads=1}")
    templates = pods(render(*options, *extra))
    cluster = LocalCluster(launch, tmp_path)
    servers = {
        name: cluster.start(pod, RANK=str(int(name == "rank")), LWS_LEADER_ADDRESS="127.0.0.1")
        for name, pod in templates.items()
    }
    for name in ("worker", "scheduler"):
        servers[name].wait_ready()
        container = templates[name]["spec"]["containers"][0]
        for probe in (value for key, value in container.items() if key.endswith("Probe")):
            wait_until(lambda probe=probe: cluster.passes(probe), f"{name} passes {probe}")

    flags = [f"--address={servers['scheduler'].address}", "--api-key=key", "--max-tokens=4"]
    if SECURED[0] in options:
        flags.append(f"--tls-ca={cluster.authority.path}")
    chat = run("reprise", "chat", *flags, stdin="Hello\n/check\n")
    assert "The same answer" in chat.stdout, chat.stderr
    for name in ("worker", "scheduler"):
        port = cluster.ports[int(templates[name]["metadata"]["annotations"]["prometheus.io/port"])]
        page = fetch(SimpleNamespace(http_port=port), "/metrics").text
        assert f"reprise_{name}_requests_total{{" in page
    assert (servers["scheduler"].stop(), servers["worker"].stop()) == (0, 0)
