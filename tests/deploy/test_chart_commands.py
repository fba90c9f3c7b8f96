"""The containers of the Helm chart, run here as processes."""

import contextlib
import functools
import re
import shutil
import socket
import ssl
import urllib.request
from types import SimpleNamespace

import grpc
import pytest
from deploy.chart import PROFILES, container, of_kind, pods, render, settings
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.adapters import write_adapter
from support.certificates import Authority
from support.checkpoints import write_checkpoint
from support.http_client import fetch
from support.programs import DEADLINE, program, reserved_port, run, wait_until
from support.tenants import write_tenants


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has a head for each of eight ranks."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    write_checkpoint(folder, num_attention_heads=8, num_key_value_heads=8, intermediate_size=512)
    return folder


class LocalCluster(contextlib.ExitStack):
    """Runs containers' own commands. Only addresses, mount points and the device are changed."""

    def __init__(self, launch, folder, manifests):
        super().__init__()
        self._launch, self._folder, self._manifests = launch, folder, manifests
        # By component and the pod's own port.
        self.port = functools.cache(lambda *_: self.enter_context(reserved_port()))
        self.authority = Authority(folder)
        certificate, key = self.authority.issue("reprise-worker")
        tls = {"tls.crt": certificate, "tls.key": key, "ca.crt": self.authority.path}
        tenants = folder / "tenants.json"
        write_tenants(tenants, a={"admin": True})
        self._secrets = {"public": tls, "private": tls, "reprise-tenants": {tenants.name: tenants}}

    def start(self):
        """One replica of everything. Returns the servers that have ports, by component."""
        for group in of_kind(self._manifests, "LeaderWorkerSet"):
            template = group["spec"]["leaderWorkerTemplate"]
            leader = template["leaderTemplate"]["metadata"]["labels"]["app.kubernetes.io/component"]
            for rank in range(1, template["size"]):
                self._start(template["workerTemplate"], leader, rank)
        serving = {
            name: pod for name, pod in pods(self._manifests).items() if "ports" in container(pod)
        }
        return {name: self._start(pod, name) for name, pod in serving.items()}

    def _start(self, pod, component, rank=0):
        text = "\n".join(container(pod)["args"]).replace("--device=cuda", "--device=cpu")
        text = text.replace("$(RANK)", str(rank)).replace("$(LWS_LEADER_ADDRESS)", "127.0.0.1")
        # Only a server that asks for credentials may listen on every address of this machine.
        if "-tls-ca=" not in text:
            text = re.sub(r"(?<==)(::|\[::\])", "127.0.0.1", text)
        text = re.sub(
            r"(-port=|--leader=.*:)(\d+)",
            lambda m: f"{m[1]}{self.port(component, int(m[2]))}",
            text,
        )
        text = re.sub(r"([\w-]+)\.chat\.svc:(\d+)", self._resolve, text)

        secrets = {v["name"]: v["secret"] for v in pod["spec"]["volumes"] or [] if "secret" in v}
        for mount in container(pod)["volumeMounts"] or []:
            local = self._folder / f"{component}-{rank}-{mount['name']}"
            local.mkdir()
            if secret := secrets.get(mount["name"]):
                for key, source in self._secrets[secret["secretName"]].items():
                    shutil.copy(source, local / key)
            text = text.replace(f"={mount['mountPath']}/", f"={local}/")
        return self._launch.start(
            program(*container(pod)["command"]), *text.split("\n"), wait=False
        )

    def _resolve(self, match):
        (service,) = (
            s for s in of_kind(self._manifests, "Service") if s["metadata"]["name"] == match[1]
        )
        component = service["spec"]["selector"]["app.kubernetes.io/component"]
        return f"127.0.0.1:{self.port(component, int(match[2]))}"

    def passes(self, component, probe):
        if check := probe.get("grpc"):
            with grpc.insecure_channel(
                f"127.0.0.1:{self.port(component, check['port'])}"
            ) as channel:
                request = health_pb2.HealthCheckRequest(service=check.get("service"))
                answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=DEADLINE)
            return answer.status == answer.SERVING
        check = probe["httpGet"]
        address = f"127.0.0.1:{self.port(component, check['port'])}"
        url = f"{check.get('scheme', 'http')}://{address}{check['path']}"
        context = ssl.create_default_context(cafile=self.authority.path)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        try:
            return urllib.request.build_opener(*handlers).open(url, timeout=DEADLINE).status == 200
        except urllib.error.HTTPError:
            return False


def loopback_addresses():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return ["127.0.0.1", "::1"]
    return ["127.0.0.1"]


# The ranks of each profile's workers, and the names that clients ask for.
EXPECTED = {
    "default": ({"worker": 4}, ["tiny"]),
    "cpu": ({"worker": 1}, ["tiny"]),
    "everything": ({"worker": 8}, ["tiny", "given", "loaded"]),
    "hosts": ({"worker": 8}, ["tiny", "given", "loaded"]),
    "models": ({"worker": 4, "model-small": 2}, ["large", "best", "small"]),
}


@pytest.mark.parametrize("profile", PROFILES)
def test_the_rendered_commands_chat_and_pass_their_probes(launch, model, tmp_path, profile):
    ranks, names = EXPECTED[profile]
    local = [f"model.name={model}", "worker.extraArgs={--threads=1,--kv-cache-tokens=4096}"]
    local += [f"scheduler.extraArgs={{--await-workers={len(ranks)}}}"]
    local += [f"extraModels.small.model.name={model}"] * (profile == "models")
    if "given" in names:
        adapter = write_adapter(tmp_path / "lora/tuned", model)
        local += [f"model.adapters={{given={adapter}}},model.adapterRoot={adapter.parent}"]
    manifests = render(*PROFILES[profile], *settings(*local))
    with LocalCluster(launch, tmp_path, manifests) as cluster:
        servers = cluster.start()
        scheduler = servers["scheduler"]
        is_secured = any("--tls-cert=" in word for word in scheduler.process.args)
        for name in [*ranks, "scheduler"]:
            servers[name].wait_ready()
            own = container(pods(manifests)[name])
            for probe in (value for key, value in own.items() if key.endswith("Probe")):
                wait_until(functools.partial(cluster.passes, name, probe), f"{name} passes {probe}")
            for host in loopback_addresses() if is_secured else []:
                for port in own["ports"]:
                    socket.create_connection(
                        (host, cluster.port(name, port["containerPort"]))
                    ).close()
        assert {
            name: int(re.search(r'"tp":(\d+)', servers[name].log)[1]) for name in ranks
        } == ranks

        flags = [f"--address={scheduler.address}", "--api-key=a-key"]
        flags += [f"--tls-ca={cluster.authority.path}"] * is_secured
        if "loaded" in names:
            loading = run("reprise", "admin", "load-adapter", "loaded", "tuned", *flags)
            assert loading.returncode == 0, loading.stderr
        flags += ["--max-tokens=4"]
        for name in names:
            chat = run("reprise", "chat", *flags, f"--model={name}", stdin="Hello\n/check\n")
            assert "The same answer" in chat.stdout, chat.stderr
        for name, server in servers.items():
            port = int(pods(manifests)[name]["metadata"]["annotations"]["prometheus.io/port"])
            page = fetch(SimpleNamespace(http_port=cluster.port(name, port)), "/metrics").text
            assert re.search(r"reprise_\w+_requests_total{", page)
            assert server.stop() == 0
    receipts = tmp_path.glob("scheduler-0-receipts/receipts/*.jsonl")
    assert any(file.stat().st_size for file in receipts) == (profile == "everything")
