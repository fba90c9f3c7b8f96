"""Times a scheduler from its start to a warm turn, in front of two workers that outlived another.

Usage: PYTHONPATH=tests restart_time.py MODEL_FOLDER
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from support.servers import Launcher


def main(model: str) -> None:
    turns = [{"tokens": {"ids": [token] * 130}, "max_tokens": 1} for token in (5, 6)]
    with tempfile.TemporaryDirectory() as logs, contextlib.closing(Launcher(Path(logs))) as launch:
        workers = [launch.worker(model) for _ in turns]
        scheduler = launch.scheduler(workers)
        homes = [scheduler.client().generate(**turn).finish.worker for turn in turns]
        for turn, home in zip(turns * 2, homes * 2, strict=True):
            scheduler.kill()
            began = time.monotonic()
            scheduler = launch.scheduler(workers, "--await-workers=0")
            finish = scheduler.client().generate(**turn).finish
            assert (finish.worker, finish.cached_tokens) == (home, 128)
            print(f"A warm turn after {time.monotonic() - began:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
