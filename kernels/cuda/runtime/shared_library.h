#pragma once

#include <string>

#include "common/base/status.h"

namespace reprise::cuda {

// One of NVIDIA's libraries, opened when it is first needed and never closed. Linked, they would be
// required of a worker that runs on the CPU, and cost it 180 MB. And cuBLASLt's thread-local data
// would then be carved out of every thread's stack, which the metrics server's are too small for.
class SharedLibrary {
 public:
  // Looks where the system does, and then in the toolkit that Reprise was built with.
  explicit SharedLibrary(const std::string& name);

  template <typename Function>
  void Find(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(Address(symbol));
  }

  // FAILED_PRECONDITION if the library, or any function asked for, is missing.
  const Status& status() const { return status_; }

 private:
  void* Address(const char* symbol);

  void* handle_;
  Status status_;
};

}  // namespace reprise::cuda
