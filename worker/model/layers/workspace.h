#pragma once

#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/contract/backend.h"
#include "worker/model/layers/needs.h"

namespace reprise {

// The scratch arrays and the rotary tables that a model's layers need, on their backend.
class Workspace {
 public:
  static int64_t Bytes(const Needs& needs, int rows, int positions);
  static StatusOr<Workspace> Allocate(Backend& backend, const Needs& needs, int rows,
                                      int positions);

  // Both must have been asked for.
  template <typename T>
  T* Of(Scratch<T> scratch) const {
    return reinterpret_cast<T*>(arrays_.at(scratch.name));
  }
  const float* TableOf(const Rotary& rotary) const;

 private:
  Buffer memory_;
  std::map<std::string_view, std::byte*> arrays_;
  std::vector<std::pair<Rotary, const float*>> tables_;
};

}  // namespace reprise
