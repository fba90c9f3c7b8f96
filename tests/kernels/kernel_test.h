#pragma once

#include <gtest/gtest.h>

#include "tests/kernels/backends.h"
#include "tests/kernels/device.h"
#include "tests/kernels/exact.h"
#include "tests/kernels/inputs.h"

namespace reprise {

// Runs each case on each backend. `--gtest_filter='*/NAME'` picks one backend.
class KernelTest : public testing::TestWithParam<BackendCase> {
 protected:
  void SetUp() override;
  void TearDown() override;

  Backend& backend() { return *backend_; }
  static bool gpu() { return GetParam().gpu; }

  // Either side of every tile and bucket, ascending. The last is the most.
  static std::vector<int> RowCounts();

  // Notes a result. Backends that name the same arithmetic must note the same bits in a case,
  // whatever their instruction set, kernels or thread count.
  template <typename T>
  void Witness(const std::vector<T>& result) {
    witnessed_ = Digest(std::as_bytes(std::span(result)), witnessed_);
  }

 private:
  std::unique_ptr<Backend> backend_;
  uint64_t witnessed_ = 0;
};

}  // namespace reprise
