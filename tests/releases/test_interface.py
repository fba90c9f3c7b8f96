"""All that a release's manual showed is still there. Additions pass."""

import subprocess

import pytest
from releases.interface.survey import survey
from releases.release import read_json, releases
from support.programs import DEADLINE, ROOT

pytestmark = pytest.mark.parametrize("release", releases(), ids=lambda release: release.version)


def test_every_recorded_fact_still_holds(release, tmp_path):
    recorded = read_json(release.folder / "interface.json")
    present = survey(release, tmp_path)
    lost = [
        f"{topic}: {fact}"
        for topic, facts in recorded.items()
        for fact in facts
        if fact not in present.get(topic, ())
    ]
    assert not lost, "\n".join(["these no longer hold:", *lost])


def test_the_protos_break_no_client_of_the_release(release):
    protos = ROOT / "proto"
    command = ["buf", "breaking", protos, "--against", release.descriptors]
    command += ["--config", protos / "buf.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
