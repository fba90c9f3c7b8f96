// Rectangles of stored tensors, in the tensors' own elements. A vector is one row.
#pragma once

#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "common/base/range.h"
#include "common/checkpoint/safetensors.h"

namespace reprise {

// Whether the tensor is there, with this shape and in one of these types. Only a tensor that has
// passed may be read.
Status CheckStored(const Safetensors& files, const std::string& name,
                   std::initializer_list<std::string_view> types,
                   const std::vector<int64_t>& shape);

// Cuts rows that are `width` wide down to `columns`, in place.
template <typename T>
void KeepColumns(std::vector<T>& values, int64_t width, Range columns) {
  const int64_t count = columns.size();
  if (count == width) return;
  const int64_t rows = std::ssize(values) / width;
  for (int64_t row = 0; row < rows; ++row) {
    std::memmove(values.data() + row * count, values.data() + row * width + columns.begin,
                 count * sizeof(T));
  }
  values.resize(rows * count);
}

// Fills `out` with equal runs of the tensor's bytes, which start `step` apart from `first` on.
Status GatherRuns(const Safetensors& files, const StoredTensor& stored, int64_t first, int64_t step,
                  int64_t run_bytes, std::span<std::byte> out);

// These fill `out`, whose memory they reuse. Growing it costs more than reading does, so successive
// calls should be of one size.

// `columns` of each of `runs`, which start `step` elements apart in the tensor.
template <typename T>
Status ReadRuns(const Safetensors& files, const StoredTensor& stored, int64_t step, Range runs,
                Range columns, std::vector<T>& out) {
  constexpr int64_t kBytes = sizeof(T);
  out.resize(int64_t{runs.size()} * columns.size());
  return GatherRuns(files, stored, (runs.begin * step + columns.begin) * kBytes, step * kBytes,
                    columns.size() * kBytes, std::as_writable_bytes(std::span(out)));
}

template <typename T>
Status ReadRows(const Safetensors& files, const std::string& name, Range rows, Range columns,
                std::vector<T>& out) {
  const StoredTensor& stored = files.tensors().at(name);
  const int64_t width = stored.shape.empty() ? 1 : stored.shape.back();
  const int64_t step = stored.row_step != 0 ? stored.row_step : width;
  if (stored.column_step == 1 || rows.size() == 0) {
    return ReadRuns(files, stored, step, rows, columns, out);
  }
  // It is stored column by column.
  thread_local std::vector<T> transposed;
  const Range within = {static_cast<int>(rows.begin * step),
                        static_cast<int>((rows.end - 1) * step + 1)};
  RETURN_IF_ERROR(ReadRuns(files, stored, stored.column_step, columns, within, transposed));
  out.resize(int64_t{rows.size()} * columns.size());
  for (int64_t row = 0, i = 0; row < rows.size(); ++row) {
    for (int64_t column = 0; column < columns.size(); ++column) {
      out[i++] = transposed[column * within.size() + row * step];
    }
  }
  return OkStatus();
}

// For a tensor in BF16, F16 or F32.
Status ReadFloatRows(const Safetensors& files, const std::string& name, Range rows, Range columns,
                     std::vector<float>& out);

}  // namespace reprise
