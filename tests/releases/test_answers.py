"""A model that a release served keeps its fingerprint and its digests."""

import pytest
from releases.answers import ask
from releases.release import each_recorded, read_json
from support.devices import on_every_device

RUNS = each_recorded("answers")


@on_every_device
@pytest.mark.parametrize(("release", "run"), RUNS.values(), ids=RUNS)
def test_a_model_keeps_its_fingerprint_and_its_answers(release, run, device, tmp_path):
    recorded = read_json(release.answers(device, run))
    present = ask(release, run, device, recorded["answers"], tmp_path)
    assert present["answers"] == recorded["answers"]
    assert present["fingerprint"] == recorded["fingerprint"]
