#include "worker/cache/layout/cache_layout.h"

#include <algorithm>
#include <numeric>

#include "common/base/ceil_div.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "kernels/numerics/bf16.h"

namespace reprise {
namespace {

constexpr int kMostTables = 16;  // More would make for small copies and long plans.

// The first table has every layer without a window. The last may have room to spare, though not for
// more than a quarter as many layers as there are.
int LayersInAPage(int layers, int without_window) {
  int width = std::max(without_window, CeilDiv(layers, kMostTables));
  while (4 * (CeilDiv(layers, width) * width - layers) > layers) ++width;
  return width;
}

}  // namespace

int64_t CacheLayout::Group::PartBytes(int page_tokens) const {
  return int64_t{component.part_bytes} * (component.has_rows() ? page_tokens : 1);
}

int CacheLayout::Group::versions() const {
  return component.has_rows() ? 1 : std::get<BoundaryState>(component.kind).history;
}

CacheLayout::CacheLayout()
    : groups_{{.component = {.name = "tokens", .part_bytes = sizeof(TokenId), .held = {0, 1}},
               .layers = 1}} {}

void CacheLayout::AddLayer(CacheSection section, std::span<const CacheComponent> components) {
  REPRISE_CHECK(section >= groups_.back().section);
  std::vector<Place>& places = places_.emplace_back();
  for (const CacheComponent& component : components) {
    auto group = std::ranges::find_if(groups_, [&](const Group& each) {
      return each.section == section && each.component == component;
    });
    if (group == groups_.end()) group = groups_.insert(group, {component, section});
    places.push_back({static_cast<int>(group - groups_.begin()), group->layers++});
  }
}

bool CacheLayout::LayersAreAlike() const {
  const auto is_alike = [&](const Group& group) {
    CacheComponent component = group.component;
    component.kind = groups_[1].component.kind;
    return group.section == CacheSection::kModel && group.component.has_rows() &&
           component == groups_[1].component;
  };
  return std::ranges::all_of(places_, [](const auto& places) { return places.size() == 1; }) &&
         std::all_of(groups_.begin() + 1, groups_.end(), is_alike);
}

void CacheLayout::SeparateWindows() {
  if (places_.empty() || !LayersAreAlike()) return;
  const auto window_of = [&](int layer) {
    const auto* rows = std::get_if<WindowRows>(&groups_[places_[layer][0].group].component.kind);
    return rows != nullptr ? rows->window : 0;
  };
  std::vector<int> order(layers());
  std::iota(order.begin(), order.end(), 0);
  const auto windowed =
      std::ranges::stable_partition(order, [&](int layer) { return window_of(layer) == 0; });
  const int width = LayersInAPage(layers(), layers() - static_cast<int>(windowed.size()));
  if (width == layers()) return;

  windows_ = {.tables = (layers() - 1) / width,
              .window = window_of(std::ranges::max(windowed, {}, window_of))};
  for (int i = 0; i < layers(); ++i) {
    places_[order[i]] = {{.group = 1, .index = i % width, .table = i / width}};
  }
  groups_.resize(2);
  groups_[1].layers = width;
  groups_[1].window_layers = layers() - width;
}

int64_t CacheLayout::PageBytes(int page_tokens) const {
  int64_t bytes = 0;
  for (const Group& group : groups_) {
    bytes += group.PartBytes(page_tokens) * group.component.held.size() * group.versions() *
             group.layers;
  }
  return bytes;
}

int CacheLayout::WidestRow() const {
  int widest = 0;
  for (const std::vector<Place>& places : places_) {
    int bytes = 0;
    for (const Place& place : places) {
      const CacheComponent& component = groups_[place.group].component;
      if (component.has_rows()) bytes += component.parts * component.part_bytes;
    }
    widest = std::max(widest, bytes);
  }
  return widest / int{sizeof(Bf16)};
}

}  // namespace reprise
