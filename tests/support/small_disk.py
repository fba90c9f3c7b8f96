"""A file system that a test can fill, in a mount namespace of its own, so it needs no privilege."""

import contextlib
import errno
import subprocess
from pathlib import Path


class SmallDisk:
    """`path` is its root for every process of this user, or None where the system allows none."""

    def __init__(self, mount_point, megabytes):
        mount_point.mkdir()
        script = 'mount -t tmpfs -o "size=$1,mode=700" small "$2" && echo mounted && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", script, "sh", f"{megabytes}m", mount_point],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        is_mounted = self._holder.stdout.readline()
        self.path = Path(f"/proc/{self._holder.pid}/root{mount_point}") if is_mounted else None

    def fill(self):
        """Takes whatever room there is now."""
        with open(self.path / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 16))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    @contextlib.contextmanager
    def filled(self):
        self.fill()
        yield
        (self.path / "filler").unlink()

    def close(self):
        self._holder.communicate()
