// One row's share of SelectKeys and AttendLatent, on the calling thread. Both repack their few
// operands for the routines that serve weights and the ordinary KV cache.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/routines.h"

namespace reprise::cpu {

// No page is smaller, so this many keys from a multiple of it are always side by side.
inline constexpr int kKeyRun = 16;

// What a cache holds for a position of the row's sequence. It is valid until the next call.
using CachedRow = absl::FunctionRef<const Bf16*(int position)>;

// `queries` is [index_heads][index_dim]. `keys` gives kKeyRun rows at a time.
void SelectKeysOfRow(const Routines& routines, const LatentShape& shape, const Bf16* queries,
                     const float* head_weights, int position, CachedRow keys, int32_t* selection);

// `absorbed`, `queries` and `out` are whole rows, of which only `heads` are touched.
void AttendLatentOfRow(const Routines& routines, const LatentShape& shape, Range heads,
                       const Bf16* absorbed, const Bf16* queries,
                       std::span<const int32_t> selection, CachedRow cached, Bf16* out);

}  // namespace reprise::cpu
