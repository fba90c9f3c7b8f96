// Causal attention over a paged cache of keys and values.
#pragma once

#include <cstdint>

#include "kernels/contract/dense.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

inline constexpr int kNoWindow = 1 << 30;

// One rank's heads. Query head h reads KV head h / group().
struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = kNoWindow;  // A query sees this many positions, its own included.

  REPRISE_HOST_DEVICE int group() const { return heads / kv_heads; }
  REPRISE_HOST_DEVICE int FirstKey(int position) const {
    return position < window ? 0 : position - window + 1;
  }
  // A row of the fused projection: the query heads, then the key heads, then the value heads.
  REPRISE_HOST_DEVICE int qkv_columns() const { return (heads + 2 * kv_heads) * head_dim; }

  friend bool operator==(const AttentionShape&, const AttentionShape&) = default;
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

// One layer's cache. Its shape is one of those that the program was compiled for.
struct KvCache {
  KvLayout layout;
  Bf16* blocks = nullptr;
  int table =
      0;  // Which of a sequence's page tables. Layers of different tables may share `blocks`.
};

// What happens to a row of the fused projection on its way to attention, in this order, with no
// rounding until the end.
struct HeadTransform {
  const Bf16* bias = nullptr;  // [qkv_columns], or null.
  RmsNorm query_norm;          // Over each head. Skipped if the gain is null.
  RmsNorm key_norm;
  // [max_context][head_dim]: a position's cosines, then its sines. Queries and keys turn element i
  // with element i + head_dim / 2: (u, v) becomes (u cos - v sin, v cos + u sin).
  const float* rotary_table = nullptr;
};

class AttentionOperations {
 public:
  virtual ~AttentionOperations() = default;

  // Transforms the queries of `qkv` in place, and its keys and values into `cache`.
  virtual void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                              const KvCache& cache) = 0;

  // Causal attention of the queries in `qkv` over `cache`, which already holds this step's rows.
  // Scores are divided by the square root of `score_dim`. `out` is [rows][heads * head_dim].
  virtual void Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim,
                      Matrix<Bf16> out) = 0;
};

}  // namespace reprise
