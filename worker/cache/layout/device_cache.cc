#include "worker/cache/layout/device_cache.h"

#include <algorithm>

#include "common/base/ceil_div.h"
#include "worker/cache/layout/block_order.h"

namespace reprise {
namespace {

constexpr int64_t kArrayAlignment = 256;

// Puts a token's codes side by side, and then its exponents.
void CopyFp8Row(RowGroups groups, const Bf16* page, int page_tokens, int slot, Bf16* row) {
  for (const int group : {0, 1}) {
    row = std::copy_n(page + groups.CodesAt(page_tokens, slot, group) / 2, groups.width(group) / 2,
                      row);
  }
  *row = page[groups.ExponentAt(page_tokens, slot, 0) / 2];
}

}  // namespace

int64_t DeviceCache::PaddingBytes(const CacheLayout& layout) {
  return std::ssize(layout.groups()) * kArrayAlignment;
}

StatusOr<DeviceCache> DeviceCache::Allocate(Backend& backend, const CacheLayout& layout,
                                            int page_tokens, int pages) {
  DeviceCache cache(backend, layout, page_tokens, pages);
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const CacheLayout::Group& group : layout.groups()) {
    offsets.push_back(bytes);
    bytes += AlignUp(cache.LayerBytes(group) * group.layers, kArrayAlignment);
  }
  ASSIGN_OR_RETURN(cache.memory_, backend.Allocate(bytes));
  for (const int64_t offset : offsets) cache.arrays_.push_back(cache.memory_.get() + offset);
  for (int layer = 0; layer < layout.layers(); ++layer) {
    std::vector<Bf16*>& components = cache.components_.emplace_back();
    for (const CacheLayout::Place& place : layout.PlacesOf(layer)) {
      components.push_back(
          reinterpret_cast<Bf16*>(cache.arrays_[place.group] +
                                  place.index * cache.LayerBytes(layout.groups()[place.group])));
    }
  }
  return cache;
}

int64_t DeviceCache::HeldBytes(const CacheLayout::Group& group) const {
  return group.PartBytes(page_tokens_) * group.component.held.size();
}

int64_t DeviceCache::LayerBytes(const CacheLayout::Group& group) const {
  return HeldBytes(group) * pages_ * group.versions();
}

std::vector<PageRegion> DeviceCache::Regions() const {
  std::vector<PageRegion> regions;
  int64_t image_offset = 0;
  for (size_t index = 0; index < arrays_.size(); ++index) {
    const CacheLayout::Group& group = layout_->groups()[index];
    const int64_t part_bytes = group.PartBytes(page_tokens_);
    const int64_t image_stride = part_bytes * group.component.parts;
    // A history divides a page, so the last version is that of the page's last position.
    const int64_t last_version = (group.versions() - 1) * HeldBytes(group) * pages_;
    if (HeldBytes(group) > 0) {
      regions.push_back({.backend = backend_,
                         .first_page = arrays_[index] + last_version,
                         .row_bytes = HeldBytes(group),
                         .rows = group.layers,
                         .window_rows = group.window_layers,
                         .device_stride = LayerBytes(group),
                         .image_offset = image_offset + part_bytes * group.component.held.begin,
                         .image_stride = image_stride,
                         .drafter = group.section == CacheSection::kDrafter});
    }
    image_offset += image_stride * group.layers;
  }
  return regions;
}

StatusOr<std::vector<Bf16>> DeviceCache::ReadRows(int layer, int page) {
  if (layer < 0 || layer >= layout_->layers() || page < 0 || page >= pages_) {
    return InvalidArgument("there is no page {} of layer {}", page, layer);
  }
  const int width = layout_->WidestRow();
  std::vector<Bf16> rows(int64_t{page_tokens_} * width);
  int first_column = 0;
  for (size_t index = 0; index < components_[layer].size(); ++index) {
    const CacheLayout::Group& group = layout_->groups()[layout_->PlacesOf(layer)[index].group];
    const CacheComponent& component = group.component;
    if (!component.has_rows()) continue;
    if (std::vector<Bf16> held(HeldBytes(group) / sizeof(Bf16)); !held.empty()) {
      RETURN_IF_ERROR(backend_->CopyToHost(components_[layer][index] + page * held.size(),
                                           std::as_writable_bytes(std::span(held))));
      CopyRows(component, held, {&rows[first_column], page_tokens_, width});
    }
    first_column += component.parts * component.part_bytes / int{sizeof(Bf16)};
  }
  return rows;
}

void DeviceCache::CopyRows(const CacheComponent& component, std::span<const Bf16> held,
                           Matrix<Bf16> rows) {
  const int columns = component.part_bytes / int{sizeof(Bf16)};
  for (int part = component.held.begin; part < component.held.end; ++part) {
    const Bf16* const from = &held[(part - component.held.begin) * page_tokens_ * columns];
    if (component.order == RowOrder::kByToken) {
      for (int slot = 0; slot < page_tokens_; ++slot) {
        std::copy_n(from + slot * columns, columns, rows.Row(slot) + part * columns);
      }
      continue;
    }
    if (component.order == RowOrder::kFp8Groups) {
      for (int slot = 0; slot < page_tokens_; ++slot) {
        CopyFp8Row(component.groups, from, page_tokens_, slot, rows.Row(slot) + part * columns);
      }
      continue;
    }
    // All heads' keys come before any value.
    const int head_dim = columns / 2;
    const int32_t* order = BlockOrder(head_dim).data();
    for (const int head : {part, component.parts + part}) {
      for (int slot = 0; slot < page_tokens_; ++slot) {
        std::generate_n(rows.Row(slot) + head * head_dim, head_dim, [&] { return from[*order++]; });
      }
    }
  }
}

const std::vector<int32_t>& DeviceCache::BlockOrder(int head_dim) {
  std::vector<int32_t>& order = block_orders_[head_dim];
  if (order.empty()) order = KvBlockOrder(*backend_, head_dim, page_tokens_);
  return order;
}

}  // namespace reprise
