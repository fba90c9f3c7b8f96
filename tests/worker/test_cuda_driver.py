"""What --device makes of a CUDA driver that fails. The driver is a stand-in."""

import subprocess

import pytest
from support.devices import HAS_GPU
from support.programs import BUILD, DEADLINE

pytestmark = pytest.mark.skipif(
    not any(BUILD.glob("kernels/cuda/*.a")), reason="this build was made without CUDA"
)

# The runtime asks for every function by name. All but two of them fail.
DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return ERROR; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuGetProcAddress_v2(const char* name, void** found, int version, long flags, int* status) {
  if (status) *status = 0;
  *found = cuInit;
  if (!strcmp(name, "cuDriverGetVersion")) *found = cuDriverGetVersion;
  if (!strcmp(name, "cuGetProcAddress")) *found = cuGetProcAddress_v2;
  return 0;
}
"""
UNKNOWN_ERROR, MODULE_MISMATCH, NO_DEVICE = 999, 803, 100
NEW, TOO_OLD = 99_000, 11_000


def driver(folder, error, version):
    """The environment of a process that loads it."""
    command = ["cc", "-shared", "-fPIC", f"-DERROR={error}", f"-DVERSION={version}", "-xc", "-"]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], input=DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.mark.parametrize(
    ("error", "version", "name"),
    [
        (UNKNOWN_ERROR, NEW, "cudaErrorUnknown"),
        (MODULE_MISMATCH, NEW, "cudaErrorSystemDriverMismatch"),
        (UNKNOWN_ERROR, TOO_OLD, "cudaErrorInsufficientDriver"),
    ],
)
def test_auto_does_not_serve_from_the_cpu_when_the_driver_fails(
    launch, tiny_model, tmp_path, error, version, name
):
    env = driver(tmp_path, error, version)
    worker = launch.worker(tiny_model, "--device=auto", env=env, wait=False)
    with pytest.raises(AssertionError, match="did not become ready"):
        worker.wait_ready()
    assert worker.process.wait(DEADLINE) == 1
    assert name in worker.log and "--device cpu" in worker.log
    launch.worker(tiny_model, "--device=cpu", env=env)


def test_auto_takes_the_cpu_where_the_driver_finds_no_gpu(launch, tiny_model, tmp_path):
    launch.worker(tiny_model, "--device=auto", env=driver(tmp_path, NO_DEVICE, NEW))


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_auto_takes_the_cpu_where_there_is_no_driver(launch, tiny_model):
    launch.worker(tiny_model, "--device=auto")
