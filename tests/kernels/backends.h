#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/contract/backend.h"

namespace reprise {

struct BackendCase {
  std::string name;  // Letters, digits and underscores.
  // A GPU gets larger shapes, and none of the odd ones that only host backends take.
  bool gpu = false;
  // A host backend that returns FAILED_PRECONDITION is skipped: this processor cannot run it.
  std::function<StatusOr<std::unique_ptr<Backend>>()> make;
};

// Every backend of this build, in each of its variants.
std::vector<BackendCase> BackendCases();

}  // namespace reprise
