#pragma once

#include <map>
#include <span>
#include <vector>

#include "kernels/contract/backend.h"
#include "worker/cache/layout/cache_layout.h"
#include "worker/cache/layout/page_region.h"

namespace reprise {

// Where one layer's cache lies.
struct LayerCache {
  std::span<Bf16* const> components;  // The start of each, in the order of their declaration.
  int table = 0;

  Bf16* operator[](size_t component) const { return components[component]; }
};

// A rank's pages on its backend. Each group is one array, [layers][versions][pages][held parts].
class DeviceCache {
 public:
  // What it takes beyond `pages` times CacheLayout::PageBytes, at most.
  static int64_t PaddingBytes(const CacheLayout& layout);

  // Zero-filled. `backend` and `layout` outlive it.
  static StatusOr<DeviceCache> Allocate(Backend& backend, const CacheLayout& layout,
                                        int page_tokens, int pages);

  int page_tokens() const { return page_tokens_; }
  int pages() const { return pages_; }

  TokenId* token_log() const { return reinterpret_cast<TokenId*>(arrays_.front()); }
  LayerCache Of(int layer) const { return {components_[layer], layout_->TableOf(layer)}; }

  std::vector<PageRegion> Regions() const;

  // As Runner::ReadKv, with zeros for the parts that this rank does not hold.
  StatusOr<std::vector<Bf16>> ReadRows(int layer, int page);

 private:
  DeviceCache(Backend& backend, const CacheLayout& layout, int page_tokens, int pages)
      : backend_(&backend), layout_(&layout), page_tokens_(page_tokens), pages_(pages) {}

  // Of one version of one page of one layer.
  int64_t HeldBytes(const CacheLayout::Group& group) const;
  int64_t LayerBytes(const CacheLayout::Group& group) const;
  const std::vector<int32_t>& BlockOrder(int head_dim);
  // `rows` is [page_tokens][all the component's parts], within wider rows.
  void CopyRows(const CacheComponent& component, std::span<const Bf16> held, Matrix<Bf16> rows);

  Backend* backend_;
  const CacheLayout* layout_;
  int page_tokens_;
  int pages_;
  Buffer memory_;
  std::vector<std::byte*> arrays_;                    // By group.
  std::vector<std::vector<Bf16*>> components_;        // By layer.
  std::map<int, std::vector<int32_t>> block_orders_;  // By head_dim, once they are needed.
};

}  // namespace reprise
