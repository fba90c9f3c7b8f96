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
  int64_t page_stride = 0;  // In bytes. 0 if a component's pages lie end to end.
  // For a recurrent layer, in place of the above: where each component lies in a part.
  StateMemory states;
  std::span<const uint32_t> state_offsets;

  Bf16* operator[](size_t component) const { return components[component]; }
};

// A rank's pages on its backend. Each group is one array, [layers][versions][pages][held parts].
// Divided groups share one instead, as [pages][the layers of the page's table][held parts].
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
  LayerCache Of(int layer) const { return layers_[layer].view; }

  std::vector<PageRegion> Regions() const;

  // As Runner::ReadKv, with zeros for the parts that this rank does not hold.
  StatusOr<std::vector<Bf16>> ReadRows(int layer, int page);

 private:
  // The view is of the other two.
  struct Located {
    std::vector<Bf16*> components;
    std::vector<uint32_t> state_offsets;
    LayerCache view;
  };

  DeviceCache(Backend& backend, const CacheLayout& layout, int page_tokens, int pages)
      : backend_(&backend), layout_(&layout), page_tokens_(page_tokens), pages_(pages) {}

  int64_t LayerBytes(const CacheLayout::Group& group) const;
  // Of a component that is not recurrent, in page 0.
  std::byte* StartOf(CacheLayout::Place place) const;
  Located Locate(int layer) const;
  PageRegion ArrayRegion(int group, int64_t image_offset) const;
  // Those of the shared array, where `rows_offset` of the first table's image is taken. Returns the
  // size of the largest image.
  int64_t AddSharedRegions(int64_t rows_offset, std::vector<PageRegion>& regions) const;
  const std::vector<int32_t>& BlockOrder(int head_dim);
  // `rows` is [page_tokens][all the component's parts], within wider rows.
  void CopyRows(const CacheComponent& component, std::span<const Bf16> held, Matrix<Bf16> rows);

  Backend* backend_;
  const CacheLayout* layout_;
  int page_tokens_;
  int pages_;
  Buffer memory_;
  std::vector<std::byte*> arrays_;  // By group. A divided one's is empty.
  std::byte* shared_ = nullptr;
  std::vector<Located> layers_;
  std::map<int, std::vector<int32_t>> block_orders_;  // By head_dim, once they are needed.
};

}  // namespace reprise
