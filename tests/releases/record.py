"""Records a release's folder from that release's programs, which $REPRISE_BUILD_DIR names.

    PYTHONPATH=tests python -m releases.record VERSION interface --source CHECKOUT
    PYTHONPATH=tests python -m releases.record VERSION cpu
    PYTHONPATH=tests python -m releases.record VERSION cuda --archive cuda.tar.gz

The interface comes first. A device's records leave those of every other arithmetic alone.
"""

import argparse
import os
import shutil
import sys
import tarfile
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from releases import answers, stores
from releases.interface import flags
from releases.interface.survey import survey
from releases.models import checkpoint
from releases.release import Release, arithmetic, write_json
from releases.tenants import TENANTS
from support.programs import ROOT, run

Recorder = Callable[[Release, str, str, Path], None]


def record_interface(release: Release, source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        hashes = {name: checkpoint.provide(name, Path(scratch))[1] for name in checkpoint.MODELS}
    contents = {"checkpoints": hashes, "answers": [*answers.RUNS], "stores": stores.STORES}
    write_json(release.folder / "contents.json", contents)
    write_json(release.tenants, {"tenants": TENANTS})
    shutil.copyfile(source / "proto/baseline.binpb", release.descriptors)
    with tempfile.TemporaryDirectory() as scratch:
        topics = flags.promised(survey(release, Path(scratch)), source / "docs")
    write_json(release.folder / "interface.json", {name: sorted(topics[name]) for name in topics})


def _record_answers(release: Release, name: str, device: str, scratch: Path) -> None:
    record = answers.ask(release, name, device, answers.requests_of(name), scratch)
    write_json(release.answers(device, name), record)


def record_device(release: Release, device: str, wanted: Callable[[str], bool]) -> bool:
    """Records all that it can, and returns whether that was all."""

    def attempt(kind: str, recorder: Recorder, name: str) -> bool:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                recorder(release, name, device, Path(scratch))
        except Exception:
            print(f"FAILED {kind}/{name}\n{traceback.format_exc()}", end="", flush=True)
            return False
        print(f"recorded {kind}/{name}\n", end="", flush=True)
        return True

    recorders: dict[str, Recorder] = {"answers": _record_answers, "stores": stores.record}
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        attempts = [
            pool.submit(attempt, kind, recorder, name)
            for kind, recorder in recorders.items()
            for name in filter(wanted, release.contents[kind])
        ]
    return all(each.result() for each in attempts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("version")
    parser.add_argument("part", choices=["interface", "cpu", "cuda"])
    parser.add_argument("--source", type=Path, default=ROOT, help="the release's checkout")
    parser.add_argument("--only", nargs="+", choices=answers.RUNS, metavar="RUN")
    parser.add_argument("--without", nargs="+", choices=answers.RUNS, metavar="RUN", default=[])
    parser.add_argument("--archive", type=Path, help="also pack the device's records in this file")
    options = parser.parse_args()

    release = Release(options.version)
    if (built := run("reprise", "--version").stdout.split()[-1]) != release.version:
        sys.exit(f"the programs are of version {built}, not {release.version}")
    if options.part == "interface":
        record_interface(release, options.source)
        return
    wanted = set(options.only or answers.RUNS) - set(options.without)
    is_complete = record_device(release, options.part, wanted.__contains__)
    if options.archive:
        folder = release.folder / arithmetic(options.part)
        with tarfile.open(options.archive, "w:gz") as archive:
            archive.add(folder, folder.resolve().relative_to(ROOT))
    sys.exit(0 if is_complete else 1)


if __name__ == "__main__":
    main()
