"""scripts/check_layers.py, on small trees."""

import subprocess
import sys

import pytest
from support.programs import ROOT


def check(folder, tree):
    """`tree` has each file's name, and what it includes."""
    for name, included in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(f'#include "{header}"\n' for header in included))
    command = [sys.executable, ROOT / "scripts/check_layers.py", *tree]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not result.stderr
    return result


def test_folders_that_depend_one_way_pass(tmp_path):
    tree = {
        "app/main.cc": ["app/ui/view.h", "lib/x/one.h", "lib/base.h", "absl/status/status.h"],
        "app/ui/view.h": ["lib/y/two.h"],
        "lib/base.h": [],
        "lib/x/one.h": ["lib/base.h", "lib/y/two.h"],
        # The files of one folder may include each other in any way.
        "lib/y/two.h": ["lib/base.h", "lib/y/three.h"],
        "lib/y/three.h": ["lib/y/two.h"],
    }
    result = check(tmp_path, tree)
    assert (result.returncode, result.stdout) == (0, "")


# In none of these do the files themselves form a cycle.
CYCLES = {
    "top folders": ["a/x/", "b/y/"],
    "children": ["top/deep/a/", "top/deep/b/"],
    "own files and a subfolder": ["top/", "top/sub/deeper/"],
    "three folders": ["top/a/", "top/b/", "top/"],
}


@pytest.mark.parametrize("folders", CYCLES.values(), ids=CYCLES)
def test_a_cycle_fails_until_any_link_is_cut(tmp_path, folders):
    links = {
        f"{user}user.cc": [f"{used}used.h"]
        for user, used in zip(folders, [*folders[1:], folders[0]], strict=True)
    }
    tree = links | {f"{folder}used.h": [] for folder in folders}
    result = check(tmp_path, tree)
    assert result.returncode == 1
    assert any(f"{user}:1: includes {used}" in result.stdout for user, (used,) in links.items())
    for user in links:
        assert check(tmp_path, tree | {user: []}).returncode == 0


def test_a_relative_include_counts(tmp_path):
    assert check(tmp_path, {"a/a.h": ["sub/b.h"], "a/sub/b.h": ["../a.h"]}).returncode == 1


def test_each_cycle_is_reported_with_the_fewest_lines_that_break_it(tmp_path):
    tree = {
        "base/one.h": [],
        "base/two.h": ["base/one.h", "a/a.h", "b/b.h"],
        "a/a.h": ["base/one.h", "base/two.h"],
        "b/b.h": ["base/one.h", "base/two.h"],
    }
    lines = [line.strip() for line in check(tmp_path, tree).stdout.splitlines()]
    assert {line for line in lines if " includes " in line} == {
        "base/two.h:2: includes a/a.h",
        "base/two.h:3: includes b/b.h",
    }
