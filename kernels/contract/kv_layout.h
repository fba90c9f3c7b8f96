// The paged KV cache as operations see it.
#pragma once

#include <cstdint>

#include "kernels/numerics/bf16.h"

namespace reprise {

// One rank's heads. Query head h reads KV head h / group().
struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  REPRISE_HOST_DEVICE int group() const { return heads / kv_heads; }
  // A row of the fused projection: the query heads, then the key heads, then the value heads.
  REPRISE_HOST_DEVICE int qkv_columns() const { return (heads + 2 * kv_heads) * head_dim; }
};

// One layer's cache is [pages][kv_heads] blocks. A block holds one head's keys and values for one
// page, in an order that is the backend's own (Backend::KvIndex). A block does not depend on which
// rank holds it, so blocks can be stored and moved as plain bytes.
//
// Invariant: the cache holds only finite numbers. It starts as zeros, and stores go through
// FiniteOrClamped.
struct KvLayout {
  AttentionShape attention;
  int page_tokens = 0;  // A power of two from 16 to 1024.
  int pages = 0;

  REPRISE_HOST_DEVICE int block_elements() const { return 2 * page_tokens * attention.head_dim; }
  REPRISE_HOST_DEVICE int64_t BlockOffset(int page, int kv_head) const {
    return (int64_t{page} * attention.kv_heads + kv_head) * block_elements();
  }
  int64_t layer_elements() const { return BlockOffset(pages, 0); }
};

enum class KvPart { kKey, kValue };

}  // namespace reprise
