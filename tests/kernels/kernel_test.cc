#include "tests/kernels/kernel_test.h"

#include <map>

#include "tests/support/gpu.h"

namespace reprise {

void PrintTo(const BackendCase& backend, std::ostream* out) { *out << backend.name; }

void KernelTest::SetUp() {
  if (gpu() && !MachineHasGpu()) {
    GTEST_SKIP() << "this machine has no GPU";
  }
  StatusOr<std::unique_ptr<Backend>> made = GetParam().make();
  if (!gpu() && absl::IsFailedPrecondition(made.status())) GTEST_SKIP() << made.status();
  backend_ = Must(std::move(made));
}

void KernelTest::TearDown() {
  if (backend_ == nullptr || HasFailure()) return;
  struct Testimony {
    std::string backend;
    uint64_t digest;
  };
  static std::map<std::string, Testimony> first_by_case;
  const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
  const std::string test = name.substr(0, name.find('/'));
  const std::string key = test + " " + backend_->arithmetic();
  if (witnessed_ != 0) RecordProperty("witnessed", fmt::format("{} {:x}", test, witnessed_));
  const Testimony& first =
      first_by_case.try_emplace(key, Testimony{GetParam().name, witnessed_}).first->second;
  EXPECT_EQ(witnessed_, first.digest) << first.backend << " also names its arithmetic "
                                      << backend_->arithmetic() << ", and gave other bits";
}

std::vector<int> KernelTest::RowCounts() {
  std::vector<int> counts = {1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 33, 64, 65, 128, 129, 300};
  if (gpu()) counts.insert(counts.end(), {385, 513, 1024, 1100});
  return counts;
}

INSTANTIATE_TEST_SUITE_P(Each, KernelTest, testing::ValuesIn(BackendCases()),
                         [](const auto& each) { return each.param.name; });

}  // namespace reprise
