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
  if (spec.outputs < 0 || spec.inputs < 0 ||
      (spec.use == WeightUse::kGated && spec.outputs % 2 != 0)) {
    return Internal("a weight of {} outputs and {} inputs", spec.outputs, spec.inputs);
  }
  const std::vector<int>& ends = spec.slice_ends;
  if (spec.use == WeightUse::kSliced &&
      (ends.empty() || ends.front() < 0 || ends.back() != spec.inputs ||
       !std::ranges::is_sorted(ends))) {
    return Internal("a weight's {} slices do not cover its {} inputs", ends.size(), spec.inputs);
  }
  return OkStatus();
}

Status HostWeight::CheckRows(int first_row, int64_t rows) const {
  if (first_row >= 0 && rows >= 0 && first_row + rows <= spec().outputs) return OkStatus();
  return Internal("{} rows from row {} of a weight that has {}", rows, first_row, spec().outputs);
}

Status HostWeight::Write(int first_row, std::span<const Bf16> rows) {
  if (rows.empty()) return OkStatus();
  const int inputs = spec().inputs;
  if (inputs == 0 || rows.size() % inputs != 0) {
    return Internal("{} elements are not whole rows of {}", rows.size(), inputs);
  }
  const int64_t count = std::ssize(rows) / inputs;
  RETURN_IF_ERROR(CheckRows(first_row, count));
  for (int row = 0; row < count; ++row) WriteRow(first_row + row, &rows[int64_t{row} * inputs]);
  return OkStatus();
}

Status HostWeight::Randomize(int first_row, int rows, const RandomTensor& source) {
  RETURN_IF_ERROR(CheckRows(first_row, rows));
  std::vector<Bf16> values(spec().inputs);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < spec().inputs; ++column) values[column] = source.At(row, column);
    WriteRow(first_row + row, values.data());
  }
  return OkStatus();
}

}  // namespace reprise
