#include "kernels/host/host_backend.h"

#include <algorithm>

#include "kernels/contract/weight_format.h"
#include "kernels/host/machine.h"

namespace reprise {
namespace {

// Like a step, a batch runs inside the call that starts it.
class HostCopyQueue final : public CopyQueue {
 public:
  explicit HostCopyQueue(CopyDirection direction) : direction_(direction) {}

  Status Start(std::span<const StridedCopy> batch) override {
    for (const StridedCopy& copy : batch) {
      for (int row = 0; row < copy.rows; ++row) {
        std::byte* from = copy.device + row * copy.device_stride;
        std::byte* to = copy.host + row * copy.host_stride;
        if (direction_ == CopyDirection::kToDevice) std::swap(from, to);
        std::copy_n(from, copy.row_bytes, to);
      }
    }
    ++finished_;
    return OkStatus();
  }

  StatusOr<int64_t> CountFinished() override { return finished_; }

 private:
  const CopyDirection direction_;
  int64_t finished_ = 0;
};

}  // namespace

StatusOr<int64_t> HostBackend::FreeBytes() const { return FreeHostBytes(); }

StatusOr<Buffer> HostBackend::Allocate(int64_t bytes) {
  return AllocateHostMemory(bytes, Paging::kOnUse);
}

// A direct read into small pages faults on each, and reaches the disk as many small requests.
StatusOr<Buffer> HostBackend::AllocatePinned(int64_t bytes) {
  return AllocateHostMemory(bytes, Paging::kHuge);
}

Status HostBackend::CopyToDevice(std::span<const std::byte> host, void* device) {
  std::ranges::copy(host, static_cast<std::byte*>(device));
  return OkStatus();
}

Status HostBackend::CopyToHost(const void* device, std::span<std::byte> host) {
  std::copy_n(static_cast<const std::byte*>(device), host.size(), host.begin());
  return OkStatus();
}

StatusOr<std::unique_ptr<CopyQueue>> HostBackend::MakeCopyQueue(CopyDirection direction) {
  return std::make_unique<HostCopyQueue>(direction);
}

Status HostWeight::Check(const WeightSpec& spec) {
  if (spec.outputs < 0 || spec.inputs < 0 || spec.experts < 1 ||
      int64_t{spec.experts} * spec.outputs > INT32_MAX ||
      (spec.use == WeightUse::kGated && spec.outputs % 2 != 0)) {
    return Internal("a weight of {} times {} outputs and {} inputs", spec.experts, spec.outputs,
                    spec.inputs);
  }
  const std::vector<int>& ends = spec.slice_ends;
  if (spec.use == WeightUse::kSliced &&
      (ends.empty() || ends.front() < 0 || ends.back() != spec.inputs ||
       !std::ranges::is_sorted(ends))) {
    return Internal("a weight's {} slices do not cover its {} inputs", ends.size(), spec.inputs);
  }
  return CheckFormat(spec);
}

Status HostWeight::CheckRows(int first_row, int64_t rows) const {
  if (first_row >= 0 && rows >= 0 && first_row + rows <= spec().rows()) return OkStatus();
  return Internal("{} rows from row {} of a weight that has {}", rows, first_row, spec().rows());
}

StatusOr<int> HostWeight::CountRows(int first_row, WeightFormat format, int64_t elements,
                                    int64_t scales) const {
  if (format != spec().format) return Internal("rows in another format than their weight's");
  const int inputs = spec().inputs;
  const int64_t rows = inputs == 0 ? 0 : elements / inputs;
  const int scales_per_row = format == WeightFormat::kBf16 ? 0 : spec().scales_per_row();
  if (elements != rows * inputs || scales != rows * scales_per_row) {
    return Internal("{} elements and {} scales are not whole rows of {}", elements, scales, inputs);
  }
  RETURN_IF_ERROR(CheckRows(first_row, rows));
  return static_cast<int>(rows);
}

Status HostWeight::Write(int first_row, std::span<const Bf16> rows) {
  ASSIGN_OR_RETURN(const int count, CountRows(first_row, WeightFormat::kBf16, std::ssize(rows), 0));
  for (int64_t row = 0; row < count; ++row) WriteRow(first_row + row, &rows[row * spec().inputs]);
  return OkStatus();
}

Status HostWeight::WriteFp8(int first_row, std::span<const Fp8> rows,
                            std::span<const float> scales) {
  ASSIGN_OR_RETURN(const int count,
                   CountRows(first_row, WeightFormat::kFp8, std::ssize(rows), std::ssize(scales)));
  for (int64_t row = 0; row < count; ++row) {
    WriteFp8Row(first_row + row, &rows[row * spec().inputs],
                &scales[row * spec().scales_per_row()]);
  }
  return OkStatus();
}

Status HostWeight::WriteNvfp4(int first_row, std::span<const Fp4Pair> rows,
                              std::span<const Fp8> scales, float tensor_scale) {
  ASSIGN_OR_RETURN(const int count, CountRows(first_row, WeightFormat::kNvfp4, 2 * std::ssize(rows),
                                              std::ssize(scales)));
  for (int64_t row = 0; row < count; ++row) {
    WriteNvfp4Row(first_row + row, &rows[row * spec().inputs / 2],
                  &scales[row * spec().scales_per_row()], tensor_scale);
  }
  return OkStatus();
}

Status HostWeight::WriteInt4(int first_row, std::span<const Int4Pair> rows,
                             std::span<const float> scales, std::span<const uint8_t> zeros) {
  ASSIGN_OR_RETURN(const int count, CountRows(first_row, WeightFormat::kInt4, 2 * std::ssize(rows),
                                              std::ssize(scales)));
  if (zeros.size() != scales.size())
    return Internal("{} zeros for {} scales", zeros.size(), scales.size());
  for (int64_t row = 0; row < count; ++row) {
    const int64_t block = row * spec().scales_per_row();
    WriteInt4Row(first_row + row, &rows[row * spec().inputs / 2], &scales[block], &zeros[block]);
  }
  return OkStatus();
}

Status HostWeight::WriteMxfp4(int first_row, std::span<const Fp4Pair> rows,
                              std::span<const PowerOfTwo> scales) {
  ASSIGN_OR_RETURN(const int count, CountRows(first_row, WeightFormat::kMxfp4, 2 * std::ssize(rows),
                                              std::ssize(scales)));
  for (int64_t row = 0; row < count; ++row) {
    WriteMxfp4Row(first_row + row, &rows[row * spec().inputs / 2],
                  &scales[row * spec().scales_per_row()]);
  }
  return OkStatus();
}

Status HostWeight::Randomize(int first_row, int rows, const RandomTensor& source) {
  RETURN_IF_ERROR(CheckRows(first_row, rows));
  for (int row = 0; row < rows; ++row) RandomizeRow(first_row + row, source, row);
  return OkStatus();
}

void HostWeight::RandomizeRow(int row, const RandomTensor& source, int source_row) {
  const auto generate = [&](int count, auto element) {
    std::vector<decltype(element(0))> values(count);
    for (int i = 0; i < count; ++i) values[i] = element(i);
    return values;
  };
  const int inputs = spec().inputs;
  const int blocks = spec().scales_per_row();
  switch (spec().format) {
    case WeightFormat::kBf16:
      return WriteRow(row,
                      generate(inputs, [&](int i) { return source.At(source_row, i); }).data());
    case WeightFormat::kFp8:
      return WriteFp8Row(
          row, generate(inputs, [&](int i) { return source.Fp8At(source_row, i); }).data(),
          std::vector(blocks, source.fp8_scale()).data());
    case WeightFormat::kNvfp4:
      return WriteNvfp4Row(
          row, generate(inputs / 2, [&](int i) { return source.Nvfp4At(source_row, i); }).data(),
          std::vector(blocks, ToFp8(1)).data(), source.nvfp4_scale());
    case WeightFormat::kInt4:
      return WriteInt4Row(
          row, generate(inputs / 2, [&](int i) { return source.Int4At(source_row, i); }).data(),
          std::vector(blocks, source.int4_scale()).data(), std::vector(blocks, kInt4Middle).data());
    case WeightFormat::kMxfp4:
      return WriteMxfp4Row(
          row, generate(inputs / 2, [&](int i) { return source.Mxfp4At(source_row, i); }).data(),
          std::vector(blocks, source.mxfp4_scale()).data());
  }
}

}  // namespace reprise
