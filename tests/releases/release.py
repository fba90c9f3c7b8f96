"""A release's folder of records, which docs/internals/testing.md describes."""

import json
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from releases.models import checkpoint

FOLDER = Path(__file__).parent


def read_json(path: Path) -> Any:
    assert path.exists(), f"{path} has not been recorded: see docs/internals/testing.md"
    return json.loads(path.read_bytes())


def write_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n")


def arithmetic(device: str) -> str:
    """The name under which this machine's device enters a fingerprint."""
    if device == "cpu":
        return "cpu/x86-64" if platform.machine() == "x86_64" else "cpu/ieee-754"
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return "cuda/sm_" + subprocess.check_output(query, text=True).split()[0].replace(".", "")


@dataclass(frozen=True)
class Release:
    version: str

    @property
    def folder(self) -> Path:
        return FOLDER / self.version

    @property
    def contents(self) -> Any:
        """Its `checkpoints` with their hashes, and the names of its `answers` and `stores`."""
        return read_json(self.folder / "contents.json")

    @property
    def tenants(self) -> Path:
        return self.folder / "tenants.json"

    @property
    def descriptors(self) -> Path:
        return self.folder / "api.binpb"

    def answers(self, device: str, name: str) -> Path:
        return self.folder / arithmetic(device) / "answers" / f"{name}.json"

    def store(self, device: str, name: str) -> Path:
        return self.folder / arithmetic(device) / "stores" / name

    def checkpoint(self, model: str, scratch: Path) -> Path:
        folder, sha256 = checkpoint.provide(model, scratch)
        assert sha256 == self.contents["checkpoints"][model], (
            f"the checkpoint has drifted: {folder} is not the {model} of release {self.version}"
        )
        return folder


def releases() -> list[Release]:
    found = [Release(path.name) for path in sorted(FOLDER.glob("*.*.*/"))]
    assert found
    return found


def each_recorded(kind: str) -> dict[str, tuple[Release, str]]:
    """Each name in that part of each release's contents, by an id for its test."""
    return {
        f"{release.version}-{name}": (release, name)
        for release in releases()
        for name in release.contents[kind]
    }
