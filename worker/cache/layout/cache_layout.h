// What a page of the cache holds, and where: on a rank's device, and in the page's image.
//
// An image is stored and sent between workers, so its order is a format: see
// docs/reference/kv-format.md. It is the tokens, and then each distinct component in the order in
// which layers first declare it, as [its layers][its parts]. The drafter's follow the model's.
//
// Where layers have windows or a recurrent state, the model's components are *divided* among
// tables, and a page holds what one table has of a chunk. Pages are all of one size, so that one
// pool and the same tiers serve every table.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/cache/chunk_key.h"
#include "worker/cache/layout/component.h"
#include "worker/cache/layout/state_sizes.h"

namespace reprise {

class CacheLayout {
 public:
  // One component of all the layers that declare it.
  struct Group {
    CacheComponent component;
    CacheSection section = CacheSection::kModel;
    int layers = 0;
    // It lies in the memory that all tables share, and has no array of its own.
    bool divided = false;
    int64_t state_offset = 0;  // Of a state or of recent rows: where it starts in each part.

    // Of one part of one layer, in an image.
    int64_t PartBytes(int page_tokens) const;
    // Of this rank's parts of one layer.
    int64_t HeldBytes(int page_tokens) const;
    // How far apart its layers lie in a shared page.
    int64_t SharedStride(int page_tokens) const;
    // How many times the device has each page: once for rows, and for each position of a history.
    int versions() const;
  };

  // Where one of a layer's components is.
  struct Place {
    int group = 0;
    int index = 0;  // Among the group's layers.
  };

  // Consecutive layers of a divided group of rows, all in one table.
  struct Run {
    int table = 0;
    Place first;
    int layers = 0;
  };

  // Group 0 is the tokens. A page carries its own, so penalties need no other state.
  CacheLayout();

  // A drafter's layers come after all of the model's. All components of a recurrent state have the
  // same parts.
  void AddLayer(CacheSection section, std::span<const CacheComponent> components);

  // Call it after the last layer. If layers have windows or a recurrent state, every layer must
  // take a stride between its pages. docs/reference/kv-format.md has the rule, which does not
  // depend on the rank.
  void Divide();

  const WindowTables& windows() const { return windows_; }
  const StateSizes& states() const { return states_; }
  Range held_state_parts() const { return held_state_parts_; }
  const std::vector<Group>& groups() const { return groups_; }
  // By table, and in the order in which they lie in its page. Empty unless the model is divided.
  const std::vector<Run>& runs() const { return runs_; }
  int layers() const { return static_cast<int>(places_.size()); }
  // In the order of the layer's declaration.
  std::span<const Place> PlacesOf(int layer) const { return places_[layer]; }
  // That of the layer's rows, or 0 if it has none.
  int TableOf(int layer) const;

  // What a page takes on this rank's device, and how much of that all tables share.
  int64_t PageBytes(int page_tokens) const;
  int64_t SharedPageBytes(int page_tokens) const;
  // The most bf16 elements that a token adds to the rows of one layer of `section`, over all ranks.
  int WidestRow(CacheSection section = CacheSection::kModel) const;

 private:
  void SizeStates();

  WindowTables windows_;
  StateSizes states_;
  Range held_state_parts_;
  std::vector<Group> groups_;
  std::vector<Run> runs_;
  std::vector<std::vector<Place>> places_;
};

}  // namespace reprise
