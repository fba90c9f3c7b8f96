#pragma once

#include <cstddef>
#include <cstdint>

namespace reprise::cuda {

// Cuts one allocation into aligned arrays. With a null base it only adds up their size.
class ScratchLayout {
 public:
  explicit ScratchLayout(std::byte* base) : base_(base) {}

  template <typename T>
  void Place(T*& array, int64_t count) {
    array = base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + bytes_);
    bytes_ += (count * int64_t{sizeof(T)} + kAlignment - 1) / kAlignment * kAlignment;
  }

  int64_t bytes() const { return bytes_; }

 private:
  static constexpr int64_t kAlignment = 256;

  std::byte* base_;
  int64_t bytes_ = 0;
};

}  // namespace reprise::cuda
