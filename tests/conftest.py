"""Fixtures for every Python suite. Each imports what it needs, since PyTorch loads slowly."""

import contextlib

import pytest
from hypothesis import HealthCheck, settings

# These need a second build. `./run test-upgrade` makes it, and names them to pytest.
collect_ignore = ["upgrade"]

# The same examples on every run, however slow the machine.
settings.register_profile(
    "reprise",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("reprise")


def _launcher(log_folder):
    from support.servers import Launcher

    with contextlib.closing(Launcher(log_folder)) as launcher:
        yield launcher


@pytest.fixture
def launch(tmp_path_factory):
    """Starts servers that last for one test."""
    yield from _launcher(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    """Starts servers that the tests of one file share."""
    yield from _launcher(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="session")
def real_model():
    """The folder of SmolLM2-135M-Instruct."""
    from support import checkpoints

    return checkpoints.real_model()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny Llama with random weights, a tokenizer and a chat template."""
    from support import checkpoints

    folder = tmp_path_factory.mktemp("models") / "tiny"
    checkpoints.write_checkpoint(folder)
    return folder
