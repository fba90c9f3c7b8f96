#pragma once

#include <memory>

#include "kernels/contract/backend.h"

namespace reprise {

// The fault that ordinary libraries have: in a step of few rows or many, one product cuts its sum
// in two and rounds each half.
struct SplitFault {
  int layer = 0;  // Whose QKV product is affected.
  int least_rows = 1;
  int most_rows = 1;
};

// `host`, a backend whose memory is this process's, with that fault planted in it.
std::unique_ptr<Backend> WithSplitFault(std::unique_ptr<Backend> host, const SplitFault& fault);

}  // namespace reprise
