"""The devices that a test can be run on."""

from pathlib import Path

import pytest

# Decided by the machine and not by the build, so a test cannot skip where there is a GPU.
HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/nvidia0").exists()

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="this machine has no GPU")
on_every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
