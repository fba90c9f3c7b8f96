// Short ways for a test to put data on a backend and run steps. An error throws, which fails the
// test with the error's message.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "kernels/contract/backend.h"

namespace reprise {

void Must(const Status& status);

template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Fills device memory with set bits, which are NaN in every floating-point format.
void PoisonBytes(Backend& backend, void* device, int64_t bytes);

template <typename T>
class DeviceMatrix {
 public:
  DeviceMatrix(Backend& backend, int64_t rows, int columns)
      : backend_(backend),
        size_(rows * columns),
        columns_(columns),
        buffer_(Must(backend.Allocate(size_ * sizeof(T)))) {}

  // One row that holds `values`.
  DeviceMatrix(Backend& backend, const std::vector<T>& values)
      : DeviceMatrix(backend, 1, static_cast<int>(values.size())) {
    Upload(values);
  }

  T* data() const { return DataOf<T>(buffer_); }
  int64_t size() const { return size_; }
  Matrix<T> Top(int rows) const { return {data(), rows, static_cast<int>(columns_)}; }

  void Poison() { PoisonRange(0, size_); }
  // Poisons a step's rows and as many more as a backend may round them up to.
  void Poison(int rows) { PoisonRange(0, RoundedUp(int64_t{rows} * columns_)); }

  // Sets the first elements and poisons the rows after them.
  void Upload(std::span<const T> values) {
    REPRISE_CHECK(std::ssize(values) <= size_);
    if (!values.empty()) Must(backend_.CopyToDevice(std::as_bytes(values), data()));
    PoisonRange(std::ssize(values), RoundedUp(std::ssize(values)));
  }

  std::vector<T> Download(int64_t rows) const {
    std::vector<T> values(rows * columns_);
    Must(backend_.CopyToHost(data(), std::as_writable_bytes(std::span(values))));
    return values;
  }

 private:
  int64_t RoundedUp(int64_t count) const { return std::min(size_, 2 * count + 128 * columns_); }
  void PoisonRange(int64_t begin, int64_t end) {
    PoisonBytes(backend_, data() + begin, (end - begin) * sizeof(T));
  }

  Backend& backend_;
  int64_t size_;
  int64_t columns_;
  Buffer buffer_;
};

// Lets a test see parts whose number and rows are the backend's choice: has AddAndNormalize add
// them to a residual of zeros, in `sum`.
class PartAdder {
 public:
  PartAdder(Backend& backend, int max_rows, int columns)
      : zeros_(backend, max_rows, columns), unread_(backend, max_rows, columns) {}

  void Add(Operations& ops, const Parts& parts, Matrix<Bf16> sum) const;

 private:
  DeviceMatrix<Bf16> zeros_;
  DeviceMatrix<Bf16> unread_;
};

std::unique_ptr<Weight> MakeFilledWeight(Backend& backend, const WeightSpec& spec,
                                         std::span<const Bf16> values);

// A quantised weight of any codes and scales, and a bf16 one that holds what it widens to.
struct Twins {
  std::unique_ptr<Weight> narrow;
  std::unique_ptr<Weight> wide;
};
// In FP8, each run of `scale_rows` rows has the same scales.
Twins MakeTwins(Backend& backend, WeightSpec spec, WeightFormat format, int scale_rows = 1);

// Whether it takes weights with WeightSpec::fp8_inputs.
bool HasFp8Inputs(Backend& backend);

// Limits for operations that care only how many rows and outputs a step has.
ProgramSpec SpecForRows(int max_rows, int max_outputs = 1);
// A step within those limits, whose outputs are its first rows.
StepPlan PlanOfRows(int rows, int outputs = 0);

// Adds `tokens.size()` rows of one sequence to a step.
void AddSequence(StepPlan& plan, int first_position, std::span<const TokenId> tokens,
                 std::span<const int32_t> pages);

std::vector<Pick> RunStep(Program& program, const StepPlan& plan);

// Backend::KvIndex of each element of a block, as [page_tokens][key, value][head_dim].
std::vector<int> KvIndices(const Backend& backend, const KvLayout& layout);

}  // namespace reprise
