"""Throw-away TLS certificates, made by the openssl program."""

import subprocess


class Authority:
    """`path` is its certificate. Its files go in `folder`."""

    def __init__(self, folder, name="authority"):
        self._folder = folder
        self.path, self._key = self._make(name, "-addext", "keyUsage=keyCertSign")

    def issue(self, name):
        """The paths of a certificate and its key, valid for `name` and for 127.0.0.1."""
        return self._make(
            name,
            *("-CA", self.path, "-CAkey", self._key),
            *("-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"),
            *("-addext", "basicConstraints=CA:false"),
        )

    def _make(self, name, *options):
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-noenc"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-out", certificate, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key
