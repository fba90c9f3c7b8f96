"""The protos against proto/baseline.binpb, which holds what clients and peers may rely on."""

import shutil
import subprocess

import pytest
from support.programs import DEADLINE, ROOT

PROTOS = ROOT / "proto"
BASELINE = PROTOS / "baseline.binpb"


def breakages(new, old):
    """What `buf breaking` reports, as scripts/lint.sh runs it."""
    command = ["buf", "breaking", new, "--against", old, "--config", PROTOS / "buf.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == (100 if result.stdout else 0), result.stderr
    return result.stdout


def edited(folder, file, before, after):
    path = shutil.copytree(PROTOS, folder / "proto") / "reprise" / "v1" / file
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))
    return folder / "proto"


def test_the_protos_break_nothing():
    assert breakages(PROTOS, BASELINE) == ""


def test_the_baseline_guards_all_that_the_protos_have():
    # Seen from the other side, an addition is a removal.
    update = "buf build proto --exclude-source-info -o proto/baseline.binpb"
    assert breakages(BASELINE, PROTOS) == "", f"if nothing breaks, run: {update}"


@pytest.mark.parametrize(
    ("file", "before", "after", "named"),
    [
        ("inference.proto", "string cache_salt = 17;", "", "cache_salt"),
        ("inference.proto", "cache_salt = 17", "cache_salt = 99", "cache_salt"),
        ("inference.proto", "string digest", "string proof", "digest"),
        ("inference.proto", "(stream GenerateResponse)", "(GenerateResponse)", "Generate"),
        ("admin.proto", "rpc DrainWorker(", "rpc Retire(", "DrainWorker"),
        ("worker.proto", "fixed64 logits_hash", "uint64 logits_hash", "logits_hash"),
    ],
)
def test_a_breaking_change_is_caught(tmp_path, file, before, after, named):
    assert named in breakages(edited(tmp_path, file, before, after), BASELINE)


def test_an_addition_breaks_nothing_and_asks_for_a_new_baseline(tmp_path):
    grown = edited(tmp_path, "admin.proto", "queued = 2;", "queued = 2; bool novelty = 99;")
    assert breakages(grown, BASELINE) == ""
    assert "novelty" in breakages(BASELINE, grown)
