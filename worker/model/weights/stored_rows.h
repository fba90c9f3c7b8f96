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

// These fill `out`, whose memory they reuse.

template <typename T>
Status ReadRows(const Safetensors& files, const std::string& name, Range rows, Range columns,
                std::vector<T>& out) {
  // Passing over more than this costs more than another read.
  constexpr int64_t kMostSkippedBytes = 4096;
  const StoredTensor& stored = files.tensors().at(name);
  const int64_t width = stored.shape.empty() ? 1 : stored.shape.back();
  const int64_t count = columns.size();
  const auto read = [&](int64_t first, std::span<T> to) {
    return files.Read(stored, first * int64_t{sizeof(T)}, std::as_writable_bytes(to));
  };
  if ((width - count) * int64_t{sizeof(T)} > kMostSkippedBytes) {
    out.resize(rows.size() * count);
    for (int row = 0; row < rows.size(); ++row) {
      RETURN_IF_ERROR(read((rows.begin + row) * width + columns.begin,
                           std::span(out).subspan(row * count, count)));
    }
    return OkStatus();
  }
  out.resize(rows.size() * width);
  RETURN_IF_ERROR(read(rows.begin * width, out));
  KeepColumns(out, width, columns);
  return OkStatus();
}

// For a tensor in BF16, F16 or F32.
Status ReadFloatRows(const Safetensors& files, const std::string& name, Range rows, Range columns,
                     std::vector<float>& out);

}  // namespace reprise
