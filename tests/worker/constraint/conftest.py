import json
import subprocess

import pytest
from support.programs import program


@pytest.fixture(scope="session")
def probe():
    """Sends its keyword arguments to grammar_probe.cc, and returns the answer."""
    pipe = subprocess.PIPE
    with subprocess.Popen([program("grammar_probe")], stdin=pipe, stdout=pipe) as process:

        def ask(**job):
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
