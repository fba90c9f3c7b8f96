"""With the project's settings, clang-tidy holds code to its lock annotations."""

import subprocess

import pytest
from support.programs import ROOT

SOURCE = """
#include "absl/synchronization/mutex.h"

class Counter {
 public:
  void Add() { BODY }

 private:
  void AddLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { ++count_; }

  absl::Mutex mutex_;
  int count_ ABSL_GUARDED_BY(mutex_) = 0;
};
"""


def tidy(folder, body):
    (folder / "counter.cc").write_text(SOURCE.replace("BODY", body))
    command = ["clang-tidy", f"--config-file={ROOT / '.clang-tidy'}", "counter.cc", "--"]
    return subprocess.run([*command, "-std=c++20"], cwd=folder, capture_output=True, text=True)


def test_code_that_holds_the_lock_passes(tmp_path):
    result = tidy(tmp_path, "absl::MutexLock lock(&mutex_); ++count_; AddLocked();")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("++count_;", "writing variable 'count_' requires holding mutex 'mutex_'"),
        ("AddLocked();", "calling function 'AddLocked' requires holding mutex 'mutex_'"),
    ],
)
def test_a_planted_fault_fails(tmp_path, body, complaint):
    result = tidy(tmp_path, body)
    assert result.returncode != 0
    assert f"error: {complaint}" in result.stdout
