// The order of the elements in a block of keys and values, which is each backend's own.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/contract/backend.h"

namespace reprise {

// Backend::KvIndex of each element of a block, as [key, value][page_tokens][head_dim].
std::vector<int32_t> KvBlockOrder(const Backend& backend, int head_dim, int page_tokens);

// A backend may reorder a block without changing a bit of any answer, or so its fingerprint. Stored
// chunks are told apart by this instead. It is 0 for a model that has no such blocks.
uint64_t HashBlockOrders(const Backend& backend, std::span<const AttentionShape> shapes,
                         int page_tokens);

}  // namespace reprise
