#pragma once

#include <cstddef>

namespace reprise::cpu {

// Memory of the calling thread, aligned to a cache line and good until its next call.
void* ThreadScratch(size_t bytes);

}  // namespace reprise::cpu
