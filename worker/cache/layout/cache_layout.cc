#include "worker/cache/layout/cache_layout.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/ceil_div.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "kernels/numerics/bf16.h"

namespace reprise {
namespace {

// Of the model's rows, a page has room for this part at least. Less would make for small copies and
// long plans.
constexpr int kLeastPartOfRows = 16;
constexpr int64_t kLayerAlignment = 1024;

// One layer's rows.
struct RowLayer {
  CacheLayout::Place place;
  int64_t token_bytes = 0;  // Over all ranks.
  int window = 0;           // 0 if it has none.
};

// The model's, with those that have no window first.
std::vector<RowLayer> ListRowLayers(std::span<const CacheLayout::Group> groups) {
  std::vector<RowLayer> layers;
  for (int group = 1; group < std::ssize(groups); ++group) {
    const CacheComponent& component = groups[group].component;
    if (groups[group].section != CacheSection::kModel || !component.has_rows()) continue;
    const auto* rows = std::get_if<WindowRows>(&component.kind);
    for (int index = 0; index < groups[group].layers; ++index) {
      layers.push_back({{group, index},
                        int64_t{component.parts} * component.part_bytes,
                        rows != nullptr ? rows->window : 0});
    }
  }
  std::ranges::stable_partition(layers, [](const RowLayer& layer) { return layer.window == 0; });
  return layers;
}

// Fills one table after another, each with up to `width` bytes for a token.
std::vector<CacheLayout::Run> FillTables(std::span<const RowLayer> layers, int64_t width) {
  std::vector<CacheLayout::Run> runs;
  int table = 0;
  for (int64_t used = 0; const RowLayer& layer : layers) {
    if (used + layer.token_bytes > width) {
      ++table;
      used = 0;
    }
    if (used == 0 || runs.back().first.group != layer.place.group) {
      runs.push_back({table, layer.place});
    }
    ++runs.back().layers;
    used += layer.token_bytes;
  }
  return runs;
}

// The first table has every layer without a window. Tables may have room to spare, though not for
// more than a quarter as much as they hold.
int64_t ChooseWidth(std::span<const RowLayer> layers) {
  int64_t total = 0;
  int64_t without_window = 0;
  int64_t widest = 0;
  int64_t unit = 0;
  for (const RowLayer& layer : layers) {
    total += layer.token_bytes;
    if (layer.window == 0) without_window += layer.token_bytes;
    widest = std::max(widest, layer.token_bytes);
    unit = std::gcd(unit, layer.token_bytes);
  }
  int64_t width = std::max(
      {without_window, widest, AlignUp(total, unit * kLeastPartOfRows) / kLeastPartOfRows});
  while (4 * ((FillTables(layers, width).back().table + 1) * width - total) > total) width += unit;
  return width;
}

}  // namespace

int64_t CacheLayout::Group::PartBytes(int page_tokens) const {
  return int64_t{component.part_bytes} * (component.has_rows() ? page_tokens : 1);
}

int64_t CacheLayout::Group::HeldBytes(int page_tokens) const {
  return PartBytes(page_tokens) * component.held.size();
}

int64_t CacheLayout::Group::SharedStride(int page_tokens) const {
  return AlignUp(HeldBytes(page_tokens), kLayerAlignment);
}

int CacheLayout::Group::versions() const {
  const auto* state = std::get_if<BoundaryState>(&component.kind);
  return state != nullptr ? state->history : 1;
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

void CacheLayout::SizeStates() {
  for (Group& group : groups_) {
    const CacheComponent& component = group.component;
    if (!component.is_recurrent()) continue;
    REPRISE_CHECK(group.section == CacheSection::kModel);
    REPRISE_CHECK(states_.parts == 0 ||
                  (component.parts == states_.parts && component.held == held_state_parts_));
    states_.parts = component.parts;
    held_state_parts_ = component.held;
    int64_t& bytes = std::holds_alternative<RecurrentState>(component.kind) ? states_.state_bytes
                                                                            : states_.recent_bytes;
    group.divided = true;
    group.state_offset = bytes;
    bytes += int64_t{component.part_bytes} * group.layers;
  }
}

void CacheLayout::Divide() {
  SizeStates();
  const std::vector<RowLayer> layers = ListRowLayers(groups_);
  if (layers.empty()) return;
  states_.token_bytes = ChooseWidth(layers);
  std::vector<Run> runs = FillTables(layers, states_.token_bytes);
  if (const int tables = runs.back().table; tables > 0) {
    windows_ = {tables, std::ranges::max(layers, {}, &RowLayer::window).window};
  } else if (states_.parts == 0) {
    return;
  }
  runs_ = std::move(runs);
  for (const Run& run : runs_) groups_[run.first.group].divided = true;
}

int CacheLayout::TableOf(int layer) const {
  for (const Place place : places_[layer]) {
    for (const Run& run : runs_) {
      if (run.first.group == place.group && place.index < run.first.index + run.layers) {
        return run.table;
      }
    }
  }
  return 0;
}

int64_t CacheLayout::SharedPageBytes(int page_tokens) const {
  std::vector<int64_t> of_table(1 + windows_.tables);
  int64_t alignment = kLayerAlignment;
  for (const Run& run : runs_) {
    const Group& group = groups_[run.first.group];
    of_table[run.table] += group.SharedStride(page_tokens) * run.layers;
    // A backend may count in rows of keys.
    if (group.component.order == RowOrder::kKvBlock) {
      alignment = std::lcm(alignment, group.component.part_bytes / 2);
    }
  }
  of_table.push_back(states_.PieceBytes(page_tokens) * held_state_parts_.size());
  return AlignUp(std::ranges::max(of_table), alignment);
}

int64_t CacheLayout::PageBytes(int page_tokens) const {
  int64_t bytes = SharedPageBytes(page_tokens);
  for (const Group& group : groups_) {
    if (!group.divided) bytes += group.HeldBytes(page_tokens) * group.versions() * group.layers;
  }
  return bytes;
}

int CacheLayout::WidestRow(CacheSection section) const {
  int widest = 0;
  for (const std::vector<Place>& places : places_) {
    int bytes = 0;
    for (const Place& place : places) {
      const CacheComponent& component = groups_[place.group].component;
      if (groups_[place.group].section != section) continue;
      if (component.has_rows()) bytes += component.parts * component.part_bytes;
    }
    widest = std::max(widest, bytes);
  }
  return widest / int{sizeof(Bf16)};
}

}  // namespace reprise
