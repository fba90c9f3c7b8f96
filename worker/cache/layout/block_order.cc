#include "worker/cache/layout/block_order.h"

namespace reprise {

std::vector<int32_t> KvBlockOrder(const Backend& backend, int head_dim, int page_tokens) {
  const KvLayout layout{{.heads = 1, .kv_heads = 1, .head_dim = head_dim}, page_tokens, 1};
  std::vector<int32_t> order;
  for (const KvPart part : {KvPart::kKey, KvPart::kValue}) {
    for (int slot = 0; slot < page_tokens; ++slot) {
      for (int dim = 0; dim < head_dim; ++dim) {
        order.push_back(backend.KvIndex(layout, part, slot, dim));
      }
    }
  }
  return order;
}

uint64_t HashBlockOrders(const Backend& backend, std::span<const AttentionShape> shapes,
                         int page_tokens) {
  uint64_t hash = 0;
  for (const AttentionShape& shape : shapes) {
    for (const int32_t index : KvBlockOrder(backend, shape.head_dim, page_tokens)) {
      hash = RandomBits(hash, index);
    }
  }
  return hash;
}

}  // namespace reprise
