// Causal attention over a paged cache of keys and values.
#pragma once

#include <cstdint>

#include "kernels/contract/dense.h"
#include "kernels/contract/kv_format.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

inline constexpr int kNoWindow = 1 << 30;

// One rank's heads. Query head h reads KV head h / group().
struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = kNoWindow;  // A query sees this many positions, its own included.
  KvFormat format = KvFormat::kBf16;
  // These two are for drafters. No query sees a position before `first_key`, and one that lies
  // there gets anything.
  int first_key = 0;  // 0 or 1.
  // If not, each query sees what the last of its sequence in the step does. So it is the one
  // operation whose results depend on how a sequence is cut into steps.
  bool causal = true;

  REPRISE_HOST_DEVICE int group() const { return heads / kv_heads; }
  REPRISE_HOST_DEVICE int FirstKey(int position) const {
    return position - first_key < window ? first_key : position - window + 1;
  }
  // A row of the fused projection: the query heads, then the key heads, then the value heads.
  REPRISE_HOST_DEVICE int qkv_columns() const { return (heads + 2 * kv_heads) * head_dim; }
  REPRISE_HOST_DEVICE RowGroups key_and_value() const { return {head_dim, head_dim}; }

  friend bool operator==(const AttentionShape&, const AttentionShape&) = default;
};

// One layer's cache is [pages][kv_heads] blocks. A block holds one head's keys and values for one
// page. In bf16 its order is the backend's own (Backend::KvIndex). In FP8 it is as RowGroups says,
// and only the order within a group is the backend's. A block does not depend on which rank holds
// it, so blocks can be stored and moved as plain bytes.
//
// Stores go through FiniteOrClamped. A slot past a sequence's last row may hold anything, such as
// part of a recurrent state, and reaches no result. Pages before a window hold finite numbers.
struct KvLayout {
  AttentionShape attention;
  int page_tokens = 0;  // A power of two from 16 to 1024.
  int pages = 0;
  // The bytes from one page's blocks to the next's, where other things lie between them. In bf16
  // it is a multiple of a head's bytes, and in FP8 of 16.
  int64_t page_stride = 0;

  REPRISE_HOST_DEVICE int block_elements() const {
    return page_tokens * attention.key_and_value().RowElements(attention.format);
  }
  REPRISE_HOST_DEVICE int64_t page_elements() const {
    return page_stride > 0 ? page_stride / 2 : int64_t{attention.kv_heads} * block_elements();
  }
  REPRISE_HOST_DEVICE int64_t BlockOffset(int page, int kv_head) const {
    return page * page_elements() + int64_t{kv_head} * block_elements();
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
  RmsNorm value_norm;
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
  // `sinks` is [heads] or null: one more score for each head, already divided, whose value is zero.
  virtual void Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim, const Bf16* sinks,
                      Matrix<Bf16> out) = 0;
};

}  // namespace reprise
