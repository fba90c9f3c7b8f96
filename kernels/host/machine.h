// The memory and cores that this process may use, within its container's limits.
#pragma once

#include <cstdint>

#include "common/base/status.h"
#include "kernels/contract/tensor.h"

namespace reprise {

enum class Paging {
  kOnUse,  // Large blocks take memory a page at a time, when it is first written.
  kHuge,   // For blocks that are filled at once and then streamed.
};

// Zero-filled and aligned to 256 bytes. RESOURCE_EXHAUSTED names the size.
StatusOr<Buffer> AllocateHostMemory(int64_t bytes, Paging paging);

// Memory that is allocated but not yet written still counts as free.
StatusOr<int64_t> FreeHostBytes();

int UsableCores();

}  // namespace reprise
