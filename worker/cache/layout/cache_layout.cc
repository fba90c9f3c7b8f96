#include "worker/cache/layout/cache_layout.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/base/token.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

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
