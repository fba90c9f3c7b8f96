#include "worker/cache/layout/device_cache.h"

#include <algorithm>
#include <utility>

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
  int64_t bytes = layout.SharedPageBytes(page_tokens) * pages;
  for (const CacheLayout::Group& group : layout.groups()) {
    offsets.push_back(bytes);
    if (!group.divided) bytes += AlignUp(cache.LayerBytes(group) * group.layers, kArrayAlignment);
  }
  ASSIGN_OR_RETURN(cache.memory_, backend.Allocate(bytes));
  cache.shared_ = cache.memory_.get();
  for (const int64_t offset : offsets) cache.arrays_.push_back(cache.memory_.get() + offset);
  for (int layer = 0; layer < layout.layers(); ++layer) {
    cache.layers_.push_back(cache.Locate(layer));
  }
  return cache;
}

int64_t DeviceCache::LayerBytes(const CacheLayout::Group& group) const {
  return group.HeldBytes(page_tokens_) * pages_ * group.versions();
}

std::byte* DeviceCache::StartOf(CacheLayout::Place place) const {
  const std::vector<CacheLayout::Group>& groups = layout_->groups();
  int64_t offset = 0;
  for (int table = 0; const CacheLayout::Run& run : layout_->runs()) {
    if (std::exchange(table, run.table) != run.table) offset = 0;
    const int64_t stride = groups[run.first.group].SharedStride(page_tokens_);
    if (run.first.group == place.group && place.index < run.first.index + run.layers) {
      return shared_ + offset + (place.index - run.first.index) * stride;
    }
    offset += run.layers * stride;
  }
  return arrays_[place.group] + place.index * LayerBytes(groups[place.group]);
}

DeviceCache::Located DeviceCache::Locate(int layer) const {
  const int64_t stride = layout_->SharedPageBytes(page_tokens_);
  const auto piece_bytes = static_cast<uint32_t>(layout_->states().PieceBytes(page_tokens_));
  Located cache{
      .view = {.table = layout_->TableOf(layer), .states = {shared_, stride, piece_bytes}}};
  for (const CacheLayout::Place place : layout_->PlacesOf(layer)) {
    const CacheLayout::Group& group = layout_->groups()[place.group];
    if (group.component.is_recurrent()) {
      cache.state_offsets.push_back(group.state_offset + place.index * group.PartBytes(1));
      continue;
    }
    cache.components.push_back(reinterpret_cast<Bf16*>(StartOf(place)));
    if (group.divided) cache.view.page_stride = stride;
  }
  cache.view.components = cache.components;
  cache.view.state_offsets = cache.state_offsets;
  return cache;
}

PageRegion DeviceCache::ArrayRegion(int index, int64_t image_offset) const {
  const CacheLayout::Group& group = layout_->groups()[index];
  const int64_t part_bytes = group.PartBytes(page_tokens_);
  const int64_t held_bytes = group.HeldBytes(page_tokens_);
  // A history divides a page, so the last version is that of the page's last position.
  return {.backend = backend_,
          .first_page = arrays_[index] + (group.versions() - 1) * held_bytes * pages_,
          .row_bytes = held_bytes,
          .rows = group.layers,
          .device_stride = LayerBytes(group),
          .image_offset = image_offset + part_bytes * group.component.held.begin,
          .image_stride = part_bytes * group.component.parts,
          .drafter = group.section == CacheSection::kDrafter};
}

int64_t DeviceCache::AddSharedRegions(int64_t rows_offset, std::vector<PageRegion>& regions) const {
  const int64_t page_stride = layout_->SharedPageBytes(page_tokens_);
  std::vector<int64_t> image_ends(1 + layout_->windows().tables);
  image_ends[0] = rows_offset;
  for (const CacheLayout::Run& run : layout_->runs()) {
    const CacheLayout::Group& group = layout_->groups()[run.first.group];
    const int64_t part_bytes = group.PartBytes(page_tokens_);
    regions.push_back(
        {.backend = backend_,
         .first_page = StartOf(run.first),
         .row_bytes = group.HeldBytes(page_tokens_),
         .rows = run.layers,
         .table = run.table,
         .device_stride = group.SharedStride(page_tokens_),
         .image_offset = image_ends[run.table] + part_bytes * group.component.held.begin,
         .image_stride = part_bytes * group.component.parts,
         .page_stride = page_stride});
    image_ends[run.table] += regions.back().image_stride * run.layers;
  }

  const StateSizes& states = layout_->states();
  const Range held = layout_->held_state_parts();
  const int64_t piece_bytes = states.PieceBytes(page_tokens_);
  for (int64_t left = states.state_bytes; left > 0; left -= piece_bytes) {
    const int64_t used = std::min(left, piece_bytes);
    regions.push_back({.backend = backend_,
                       .first_page = shared_,
                       .row_bytes = used,
                       .rows = held.size(),
                       .table = static_cast<int>(image_ends.size()),
                       .device_stride = piece_bytes,
                       .image_offset = used * held.begin,
                       .image_stride = used,
                       .page_stride = page_stride});
    image_ends.push_back(used * states.parts);
  }
  return std::ranges::max(image_ends);
}

std::vector<PageRegion> DeviceCache::Regions() const {
  std::vector<PageRegion> regions;
  int64_t image_offset = 0;
  const auto add_arrays = [&](CacheSection section) {
    for (int index = 0; index < std::ssize(arrays_); ++index) {
      const CacheLayout::Group& group = layout_->groups()[index];
      if (group.divided || group.section != section) continue;
      regions.push_back(ArrayRegion(index, image_offset));
      image_offset += regions.back().image_stride * group.layers;
    }
  };
  add_arrays(CacheSection::kModel);
  image_offset = AddSharedRegions(image_offset, regions);
  add_arrays(CacheSection::kDrafter);
  std::erase_if(regions, [](const PageRegion& each) { return each.row_bytes * each.rows == 0; });
  return regions;
}

StatusOr<std::vector<Bf16>> DeviceCache::ReadRows(int layer, int page) {
  if (layer < 0 || layer >= layout_->layers() || page < 0 || page >= pages_) {
    return InvalidArgument("there is no page {} of layer {}", page, layer);
  }
  const std::span<const CacheLayout::Place> places = layout_->PlacesOf(layer);
  // The fingerprint has the model's rows as they are padded here, so a drafter must not widen them.
  const int width = layout_->WidestRow(
      places.empty() ? CacheSection::kModel : layout_->groups()[places.front().group].section);
  std::vector<Bf16> rows(int64_t{page_tokens_} * width);
  int first_column = 0;
  for (const CacheLayout::Place place : places) {
    const CacheLayout::Group& group = layout_->groups()[place.group];
    const CacheComponent& component = group.component;
    if (!component.has_rows()) continue;
    if (const int64_t bytes = group.HeldBytes(page_tokens_); bytes > 0) {
      std::vector<Bf16> held(bytes / sizeof(Bf16));
      const int64_t stride = group.divided ? Of(layer).page_stride : bytes;
      RETURN_IF_ERROR(backend_->CopyToHost(StartOf(place) + page * stride,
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
