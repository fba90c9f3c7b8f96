#pragma once

#include <vector>

#include "kernels/cpu/routines.h"

namespace reprise::cpu {

// A span of keys from a cache that Routines::attend_span cannot read, copied into one that it can.
// They are attended to as the start of a sequence.
class GatheredSpan {
 public:
  // Has room for `keys` keys, or a whole span if that is fewer. `like` gives all but the pages.
  GatheredSpan(const HeadCache& like, int keys) : cache_(like) {
    static constexpr int32_t kOnlyPage = 0;
    cache_.page_tokens = std::bit_ceil<unsigned>(std::clamp(keys, kStripWidth, kSpanKeys));
    block_.resize(cache_.page_tokens * (cache_.key_dim + cache_.value_dim));
    cache_.first_block = block_.data();
    cache_.pages = &kOnlyPage;
  }
  GatheredSpan(const GatheredSpan&) = delete;
  GatheredSpan& operator=(const GatheredSpan&) = delete;

  const HeadCache& cache() const { return cache_; }

  void Put(int slot, const Bf16* key, const Bf16* value) {
    Bf16* key_pair =
        &block_[cache_.page_tokens * cache_.value_dim + KeyIndex(cache_.key_dim, slot, 0)];
    for (int dim = 0; dim < cache_.key_dim; dim += 2, key_pair += kStripLine) {
      std::copy_n(key + dim, 2, key_pair);
    }
    Bf16* values = &block_[ValueIndex(cache_.value_dim, slot, 0)];
    for (int dim = 0; dim < cache_.value_dim; ++dim) values[2 * dim] = value[dim];
  }

 private:
  HeadCache cache_;
  std::vector<Bf16> block_;
};

}  // namespace reprise::cpu
