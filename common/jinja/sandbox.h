#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "common/jinja/limits.h"

namespace reprise::jinja {

// Meters one rendering and owns its mutable objects. While it lives it is its thread's sandbox,
// which the static functions address; that spares every string and value operation a parameter.
// Work done outside any sandbox, such as preparing the variables, is not metered.
class Sandbox {
 public:
  explicit Sandbox(const Limits& limits);
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  // These throw Error once a limit is passed. Call them before doing the work.
  static void Spend(int64_t steps) {
    if (current == nullptr) return;
    current->steps_left_ -= steps;
    if (current->steps_left_ < 0) current->FailSteps();
  }
  static void SpendBytes(size_t bytes) { Spend(static_cast<int64_t>(bytes / kBytesPerStep)); }
  static void CheckTextSize(size_t bytes);

  // Makes an object that lasts as long as the sandbox. Namespaces, loops and scopes can refer to
  // each other in cycles, which reference counts would leak.
  template <typename T, typename... Args>
  static T* Make(Args&&... args) {
    SpendBytes(sizeof(T) + kAllocationOverhead);
    auto object = std::make_shared<T>(std::forward<Args>(args)...);
    current->objects_.push_back(object);
    return object.get();
  }

  // Counts one level of recursion, and one step, for as long as it lives.
  class Level {
   public:
    Level() : sandbox_(*current) {
      Spend(1);
      if (sandbox_.depth_ >= sandbox_.limits_.max_depth) sandbox_.FailDepth();
      ++sandbox_.depth_;
    }
    ~Level() { --sandbox_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    Sandbox& sandbox_;
  };

  // What a heap allocation is charged beyond its size.
  static constexpr size_t kAllocationOverhead = 96;

 private:
  static constexpr size_t kBytesPerStep = 32;
  static inline thread_local Sandbox* current = nullptr;

  [[noreturn]] void FailSteps() const;
  [[noreturn]] void FailDepth() const;

  const Limits limits_;
  int64_t steps_left_;
  int depth_ = 0;
  std::vector<std::shared_ptr<void>> objects_;
};

}  // namespace reprise::jinja
