"""The tests that docs/internals/testing.md names exist."""

import re

from support.programs import ROOT


def names_in(suffix, pattern):
    files = (ROOT / "tests").rglob(f"*{suffix}")
    return {name for path in files for name in re.findall(pattern, path.read_text(), re.M)}


def test_every_hazard_names_tests_that_exist():
    tests = names_in(".py", r"^def (test_\w+)") | names_in(".cc", r"^TEST\w*\(\w+,\s+(\w+)\)")
    section = (ROOT / "docs/internals/testing.md").read_text().split("## Known hazards")[1]
    _, *rows = re.findall(r"^\| (.+) \| (.+) \|$", section, re.M)
    assert rows
    for hazard, cell in rows:
        named = set(re.findall(r"`(.+?)`", cell))
        assert named, hazard
        assert named <= tests, hazard
