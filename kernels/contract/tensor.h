// Memory on a backend's device, and views of it. The host must not dereference these pointers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace reprise {

// Owns an allocation. It must not outlive its backend.
using Buffer = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

template <typename T>
T* DataOf(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

// Dense and row-major. Backends may round a step's row count up, so a matrix's memory holds
// ProgramSpec::max_rows rows (max_outputs for logits), whatever `rows` is.
template <typename T>
struct Matrix {
  T* data = nullptr;
  int rows = 0;
  int columns = 0;

  T* Row(int row) const { return data + int64_t{row} * columns; }
  int64_t size() const { return int64_t{rows} * columns; }
};

}  // namespace reprise
