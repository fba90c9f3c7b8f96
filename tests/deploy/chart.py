"""Renders the Helm chart."""

import subprocess

import yaml
from support.programs import DEADLINE, ROOT

CHART = ROOT / "deploy/helm/reprise"
NAMESPACE = "chat"


def settings(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


def for_all_pods(*assignments):
    return settings(*(f"{part}.{each}" for part in ("scheduler", "worker") for each in assignments))


CPU = [f"--values={CHART}/values-cpu.yaml"]
SECURED = settings("tls.secretName=public", "workerTls.secretName=private", "worker.kvDiskGb=1")
_ZONE = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0]"
PRODUCTION = for_all_pods(
    f"{_ZONE}.matchExpressions[0].key=zone",
    f"{_ZONE}.matchExpressions[0].operator=Exists",
    "tolerations[0].key=dedicated",
    "tolerations[0].operator=Exists",
    "priorityClassName=serving",
    "runtimeClassName=nvidia",
    "podAnnotations.owner=platform",
    "podLabels.team=ml",
    "extraEnv[0].name=NCCL_DEBUG",
    "extraEnv[0].value=WARN",
    "extraVolumes[0].name=extra",
    "extraVolumes[0].configMap.name=settings",
    "extraVolumeMounts[0].name=extra",
    "extraVolumeMounts[0].mountPath=/extra",
) + settings(
    "serviceAccount.create=true",
    "serviceAccount.annotations.role=reader",
    "scheduler.serviceAnnotations.internal=yes",
    "monitoring.serviceMonitor=true",
    "monitoring.prometheusRule=true",
    "monitoring.labels.release=prometheus",
)
PROFILES = {
    "default": [],
    "cpu": CPU + settings("tenants.allowUnauthenticated=true"),
    "everything": SECURED
    + PRODUCTION
    + settings(
        "autoscaling.enabled=true",
        "model.claimName=weights,model.readOnly=true,model.hubTokenSecret=hub",
        "scheduler.auditRate=0.5,scheduler.receiptsClaim=receipts",
        "worker.gpus=8,worker.kvHostGb=0.01,worker.kvStorageClass=fast",
        "networkPolicy.clients[0].podSelector.matchLabels.role=client",
        "networkPolicy.scrapers[0].namespaceSelector.matchLabels.role=monitoring",
    ),
    "hosts": SECURED
    + PRODUCTION
    + settings("worker.hosts=8,worker.gpus=1,autoscaling.enabled=true,model.kvDtype=fp8"),
    "models": settings(
        "model.servedName=large,model.aliases={best}",
        "extraModels.small.model.name=owner/small,extraModels.small.model.servedName=small",
        "extraModels.small.worker.gpus=0,extraModels.small.worker.hosts=2",
        "extraModels.small.worker.startupSeconds=4000",
    ),
}


def try_helm(*arguments):
    return subprocess.run(["helm", *arguments], capture_output=True, text=True, timeout=DEADLINE)


def helm(*arguments):
    result = try_helm(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(*options):
    text = helm("template", "demo", CHART, f"--namespace={NAMESPACE}", *options)
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def pods(manifests):
    """The pod templates, by component."""
    specs = [
        manifest["spec"].get("leaderWorkerTemplate", manifest["spec"])
        for manifest in manifests
        if "spec" in manifest
    ]
    names = ("template", "leaderTemplate", "workerTemplate")
    templates = [spec[name] for spec in specs for name in names if name in spec]
    return {t["metadata"]["labels"]["app.kubernetes.io/component"]: t for t in templates}


def of_kind(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only
