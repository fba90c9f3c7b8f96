"""A real Kubernetes API server, with its etcd, on loopback. No pod ever runs."""

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess

from support.certificates import Authority
from support.programs import DEADLINE, free_port, wait_until


class KubeApi(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._port, self._token = folder, free_port(), secrets.token_hex()
        self._authority = Authority(folder)
        self._processes = []

    def start(self):
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            "etcd",
            f"--data-dir={self._folder}/etcd-data",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
        )
        certificate, key = self._authority.issue("kubernetes")
        (self._folder / "tokens.csv").write_text(f"{self._token},test,1,system:masters\n")
        self._run(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self._folder}/tokens.csv",
            "--anonymous-auth=false",
            "--service-account-issuer=test",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            # No controller runs to make the default account.
            "--disable-admission-plugins=ServiceAccount",
        )
        wait_until(self._is_ready, "the API server is ready")

    def call(self, path, body=None):
        """GETs, or POSTs `body`. Returns the status, any warning, and the answer."""
        context = ssl.create_default_context(cafile=self._authority.path)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self._port, timeout=DEADLINE, context=context
        )
        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.headers["warning"], response.read().decode()

    def dry_run(self, manifest, namespace):
        """Strictly validates the creation of an object. Returns what `call` does."""
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        group = "api" if version == "v1" else "apis"
        plural = kind.removesuffix("y") + ("ies" if kind.endswith("y") else "s")
        path = f"/{group}/{version}/namespaces/{namespace}/{plural}"
        return self.call(f"{path}?dryRun=All&fieldValidation=Strict", manifest)

    def _run(self, name, *flags):
        with open(self._folder / f"{name}.log", "w") as log:
            process = self.enter_context(subprocess.Popen([name, *flags], stdout=log, stderr=log))
        self.callback(process.kill)
        self._processes.append(process)

    def _is_ready(self):
        for process in self._processes:
            assert process.poll() is None, (self._folder / f"{process.args[0]}.log").read_text()
        with contextlib.suppress(OSError):
            return self.call("/readyz")[0] == 200
