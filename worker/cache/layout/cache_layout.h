// What a page of the cache holds, and where: on a rank's device, and in the page's image.
//
// An image is stored and sent between workers, so its order is a format: see
// docs/reference/kv-format.md. It is the tokens, and then each distinct component in the order in
// which layers first declare it, as [its layers][its parts]. The drafter's follow the model's.
//
// Where layers have windows, a page has room for only some of the layers, and a chunk takes a page
// in each of several tables. Pages are all alike, so that one pool and the same tiers serve every
// table.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/cache/chunk_key.h"
#include "worker/cache/layout/component.h"

namespace reprise {

class CacheLayout {
 public:
  // One component of all the layers that declare it.
  struct Group {
    CacheComponent component;
    CacheSection section = CacheSection::kModel;
    int layers = 0;         // That a page has room for.
    int window_layers = 0;  // Those in the window tables, together.

    // Of one part of one layer, in an image.
    int64_t PartBytes(int page_tokens) const;
    // How many times the device has each page: once for rows, and for each position of a history.
    int versions() const;
  };

  // Where one of a layer's components is.
  struct Place {
    int group = 0;
    int index = 0;  // Among the group's layers in a page.
    int table = 0;
  };

  // Group 0 is the tokens. A page carries its own, so penalties need no other state.
  CacheLayout();

  // A drafter's layers come after all of the model's.
  void AddLayer(CacheSection section, std::span<const CacheComponent> components);

  // Call it after the last layer. It gives layers with a window tables of their own, provided that
  // all layers cache one component, and the same but for the window. docs/reference/kv-format.md
  // has the rule, which does not depend on the rank.
  void SeparateWindows();

  const WindowTables& windows() const { return windows_; }
  // All of a layer's components are in one table.
  int TableOf(int layer) const { return places_[layer].empty() ? 0 : places_[layer][0].table; }
  const std::vector<Group>& groups() const { return groups_; }
  int layers() const { return static_cast<int>(places_.size()); }
  // In the order of the layer's declaration.
  std::span<const Place> PlacesOf(int layer) const { return places_[layer]; }

  // What a page takes on this rank's device.
  int64_t PageBytes(int page_tokens) const;
  // The most bf16 elements that a token adds to one layer's rows, over all ranks.
  int WidestRow() const;

 private:
  bool LayersAreAlike() const;

  WindowTables windows_;
  std::vector<Group> groups_;
  std::vector<std::vector<Place>> places_;
};

}  // namespace reprise
