#include "kernels/host/host_backend.h"

#include <algorithm>

#include "kernels/host/machine.h"

namespace reprise {

StatusOr<int64_t> HostBackend::FreeBytes() const { return FreeHostBytes(); }

StatusOr<Buffer> HostBackend::Allocate(int64_t bytes) {
  return AllocateHostMemory(bytes, Paging::kOnUse);
}

Status HostBackend::CopyToDevice(std::span<const std::byte> host, void* device) {
  std::ranges::copy(host, static_cast<std::byte*>(device));
  return OkStatus();
}

Status HostBackend::CopyToHost(const void* device, std::span<std::byte> host) {
  std::copy_n(static_cast<const std::byte*>(device), host.size(), host.begin());
  return OkStatus();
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
  if (spec.format != WeightFormat::kFp8) return OkStatus();
  if (spec.use == WeightUse::kVocabulary) {
    return Unimplemented("an embedding, a head or a router cannot be in FP8");
  }
  for (const int end : ends) {
    if (end != spec.inputs && end % kFp8Block != 0) {
      return Unimplemented("a slice ends at column {}, inside one of FP8's blocks of {}", end,
                           kFp8Block);
    }
  }
  return OkStatus();
}

Status HostWeight::CheckRows(int first_row, int64_t rows) const {
  if (first_row >= 0 && rows >= 0 && first_row + rows <= spec().rows()) return OkStatus();
  return Internal("{} rows from row {} of a weight that has {}", rows, first_row, spec().rows());
}

StatusOr<int> HostWeight::CountRows(int first_row, int64_t elements, WeightFormat format) const {
  if (format != spec().format) return Internal("rows in another format than their weight's");
  if (elements == 0) return 0;
  const int inputs = spec().inputs;
  if (inputs == 0 || elements % inputs != 0) {
    return Internal("{} elements are not whole rows of {}", elements, inputs);
  }
  RETURN_IF_ERROR(CheckRows(first_row, elements / inputs));
  return static_cast<int>(elements / inputs);
}

Status HostWeight::Write(int first_row, std::span<const Bf16> rows) {
  ASSIGN_OR_RETURN(const int64_t count,
                   CountRows(first_row, std::ssize(rows), WeightFormat::kBf16));
  for (int64_t row = 0; row < count; ++row) WriteRow(first_row + row, &rows[row * spec().inputs]);
  return OkStatus();
}

Status HostWeight::WriteFp8(int first_row, std::span<const Fp8> rows,
                            std::span<const float> scales) {
  ASSIGN_OR_RETURN(const int64_t count, CountRows(first_row, std::ssize(rows), WeightFormat::kFp8));
  const int blocks = spec().scales_per_row();
  if (std::ssize(scales) != count * blocks) {
    return Internal("{} scales for {} rows of {} blocks", scales.size(), count, blocks);
  }
  for (int64_t row = 0; row < count; ++row) {
    WriteFp8Row(first_row + row, &rows[row * spec().inputs], &scales[row * blocks]);
  }
  return OkStatus();
}

Status HostWeight::Randomize(int first_row, int rows, const RandomTensor& source) {
  RETURN_IF_ERROR(CheckRows(first_row, rows));
  const int inputs = spec().inputs;
  std::vector<Bf16> wide(inputs);
  std::vector<Fp8> narrow(inputs);
  const std::vector<float> scales(spec().scales_per_row(), source.fp8_scale());
  for (int row = 0; row < rows; ++row) {
    if (spec().format == WeightFormat::kFp8) {
      for (int column = 0; column < inputs; ++column) narrow[column] = source.Fp8At(row, column);
      WriteFp8Row(first_row + row, narrow.data(), scales.data());
    } else {
      for (int column = 0; column < inputs; ++column) wide[column] = source.At(row, column);
      WriteRow(first_row + row, wide.data());
    }
  }
  return OkStatus();
}

}  // namespace reprise
