// Rectangles of stored tensors, in the tensors' own elements. A vector is one row.
#pragma once

#include <algorithm>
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

template <typename T>
StatusOr<std::vector<T>> ReadRows(const Safetensors& files, const std::string& name, Range rows,
                                  Range columns) {
  const StoredTensor& stored = files.tensors().at(name);
  const int64_t width = stored.shape.empty() ? 1 : stored.shape.back();
  std::vector<T> whole(rows.size() * width);
  RETURN_IF_ERROR(
      files.Read(stored, rows.begin * width * sizeof(T), std::as_writable_bytes(std::span(whole))));
  if (columns.size() == width) return whole;
  std::vector<T> values;
  values.reserve(int64_t{rows.size()} * columns.size());
  for (auto row = whole.begin(); row != whole.end(); row += width) {
    values.insert(values.end(), row + columns.begin, row + columns.end);
  }
  return values;
}

// For a tensor in BF16, F16 or F32.
StatusOr<std::vector<float>> ReadFloatRows(const Safetensors& files, const std::string& name,
                                           Range rows, Range columns);

}  // namespace reprise
