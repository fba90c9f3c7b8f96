"""The Debian package, unpacked outside the checkout, and the client examples that it carries."""

import os
import re
import shutil
import subprocess
import sys
from string import Template

import pytest
from support.adapters import adapters_flag, write_adapter
from support.client import chat
from support.programs import BUILD, DEADLINE, ROOT, wait_until
from support.rpc_errors import fails_with
from support.tenants import write_tenants

UNIT = "lib/systemd/system/reprise.service"
QUESTIONS = ["Tell me a short story about a river. " * 8, "Go on."]


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=DEADLINE, **options)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (deb,) = folder.glob("reprise_*.deb")
    return deb


@pytest.fixture(scope="module")
def prefix(package, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    output("dpkg-deb", "--extract", package, root)
    return root / "usr"


def start_unit(launch, prefix, state, *flags):
    """Runs the command in the package's systemd unit, with `state` as its StateDirectory."""
    command = re.search(r"^ExecStart=(.*)", (prefix / UNIT).read_text(), re.M)[1]
    words = Template(command).substitute(
        STATE_DIRECTORY=state,
        REPRISE_FLAGS=" ".join([*flags, "--device=cpu", "--grpc-port=0", "--http-port=0"]),
    )
    return launch.start("env", "--chdir=/", f"PATH={prefix}/bin", *words.split())


@pytest.fixture(scope="module")
def service(launch_for_module, prefix, tiny_model, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    return start_unit(launch_for_module, prefix, state, f"--model={tiny_model}")


def test_the_package_names_the_libraries_that_it_needs(package):
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libgrpc++", "libprotobuf", "libcurl", "libonig"))
    assert "python" not in depends


def test_the_package_has_the_dashboard_the_alerts_and_the_notices(prefix):
    for source in (ROOT / "deploy/monitoring").iterdir():
        assert (prefix / "share/reprise/monitoring" / source.name).read_text() == source.read_text()
    files = prefix.glob("share/doc/reprise/notices/*/copyright")
    notices = {path.parent.name: path.read_text() for path in files}
    # The code of these is in the programs themselves.
    for library in ("boost", "fmt", "nlohmann", "spdlog"):
        assert any(library in name and "Copyright" in text for name, text in notices.items())


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_nothing_wrong_with_the_unit(prefix, tmp_path):
    unit = tmp_path / "reprise.service"
    unit.write_text((prefix / UNIT).read_text().replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    assert output("systemd-analyze", "verify", unit, stderr=subprocess.STDOUT) == ""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA toolkit")
def test_a_cuda_build_without_nccl_says_so(tmp_path):
    (tmp_path / "nccl.h").write_text("#error This hides the real header.\n")
    options = ["-DREPRISE_CUDA=ON", "-DREPRISE_TESTS=OFF", f"-DCMAKE_CXX_COMPILER=c++;-I{tmp_path}"]
    configure = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path / "build", *options]
    assert "nccl.h was not found" in output(*configure, stderr=subprocess.STDOUT)


def test_the_installed_command_runs_the_installed_servers(service, prefix):
    pids = re.findall(r'"pid":(\d+)', service.log)
    running = {os.readlink(f"/proc/{pid}/exe") for pid in pids}
    assert running == {f"{prefix}/bin/reprise-worker", f"{prefix}/bin/reprise-scheduler"}


def test_the_unit_keeps_an_adapter_private_without_writing_beside_the_tenants_file(
    launch, prefix, tiny_model, tmp_path
):
    state, etc = tmp_path / "state", tmp_path / "etc"
    state.mkdir()
    etc.mkdir()
    adapter = write_adapter(tmp_path / "adapter", tiny_model)
    flags = [f"--model={tiny_model}", adapters_flag(secret=adapter, open=adapter)]
    tenants = write_tenants(etc / "tenants", owner={"adapters": ["secret"]}, other={})
    first = start_unit(launch, prefix, state, *flags, tenants)
    wait_until((state / "private-adapters").exists, "the name is kept")
    assert first.stop() == 0
    assert os.listdir(etc) == ["tenants"]

    write_tenants(etc / "tenants", other={})
    other = start_unit(launch, prefix, state, *flags, tenants).client("other-key")
    other.generate(chat=chat("Hello"), max_tokens=1, model="open")
    with fails_with("NOT_FOUND"):
        other.generate(chat=chat("Hello"), max_tokens=1, model="secret")


def python_example(prefix, _):
    script = prefix / "share/doc/reprise/examples/python/chat.py"
    return ["env", f"PYTHONPATH={prefix / 'include'}", sys.executable, script]


def cpp_example(prefix, folder):
    source = prefix / "share/doc/reprise/examples/cpp"
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_UNITY_BUILD=ON"]
    output("cmake", "-G", "Ninja", "-S", source, "-B", folder, *options)
    output("cmake", "--build", folder)
    return [folder / "chat"]


@pytest.mark.parametrize("example", [python_example, cpp_example])
def test_an_example_holds_a_conversation(service, prefix, tmp_path, example):
    command = [*example(prefix, tmp_path), service.address]
    turns = re.findall(r"\[(\d+) tokens cached, digest (\w+)\]", output(*command, *QUESTIONS))

    options = {"max_tokens": 64, "sampling": {"seed": 1}, "bypass_cache": True}
    first = service.client().generate(chat=chat(QUESTIONS[0]), **options)
    second = service.client().generate(chat=chat(QUESTIONS[0], first.text, QUESTIONS[1]), **options)
    assert [digest for _, digest in turns] == [first.digest, second.digest]
    assert int(turns[1][0]) > 0

    refused = subprocess.run([*command, "7 " * 9000], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "4096" in refused.stderr
