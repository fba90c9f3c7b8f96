"""Programs of an earlier commit, "old", serve beside those of this tree, "new"."""

import contextlib
import os
from pathlib import Path

import pytest
from support.programs import BUILD
from support.servers import Launcher


def _launchers(tmp_path_factory):
    if not (earlier := os.environ.get("REPRISE_EARLIER_BUILD_DIR")):
        pytest.exit("run these tests as `./run test-upgrade COMMIT`", pytest.ExitCode.USAGE_ERROR)
    with contextlib.ExitStack() as stack:
        yield {
            version: stack.enter_context(
                contextlib.closing(Launcher(tmp_path_factory.mktemp(version), build))
            )
            for version, build in (("old", Path(earlier).resolve()), ("new", BUILD))
        }


@pytest.fixture
def versions(tmp_path_factory):
    """A Launcher for each of "old" and "new", whose servers last for one test."""
    yield from _launchers(tmp_path_factory)


@pytest.fixture(scope="module")
def versions_for_module(tmp_path_factory):
    yield from _launchers(tmp_path_factory)
