// For a draft head whose row pairs a token with a state of the position before. The row lies at the
// token's position, so a page's bytes depend on no later token, and position 0 has no row.
#pragma once

#include <vector>

#include "worker/model/layers/layer.h"

namespace reprise {

class HandedState {
 public:
  // One more draft would displace the state before the step's first row, which runs again if its
  // mask comes too late.
  static constexpr int kMostDrafts = kStatesPerPage - 2;

  // Adds the head's one layer.
  static void DeclareCache(const LayerSpec& layer, const RankShare& share, CacheLayout& layout) {
    std::vector<CacheComponent> components = layer.mixer->DeclareCache(share);
    components.push_back({.name = "final state",
                          .kind = BoundaryState{kStatesPerPage},
                          .part_bytes = layer.output.rows * int{sizeof(Bf16)},
                          .held = {0, 1}});
    layout.AddLayer(CacheSection::kDrafter, components);
  }
  static void DeclareNeeds(const LayerSpec& layer, Needs& needs) {
    needs.AddScratch(kPrevious, layer.output.rows);
  }

  // `layer` is that one's index in the CacheLayout.
  explicit HandedState(int layer = 0) : layer_(layer) {}

  // Each row's state of the position before: the step's row before in `own`, or else one that was
  // kept. The caller may overwrite them.
  Matrix<Bf16> Recall(const Pass& pass, Matrix<Bf16> own) const {
    const Matrix<Bf16> previous = pass.Rows(kPrevious, own.columns);
    pass.ops.RecallStates(own, Kept(pass), previous);
    return previous;
  }
  void Keep(const Pass& pass, Matrix<Bf16> own) const { pass.ops.KeepStates(own, Kept(pass)); }

 private:
  static constexpr Scratch<Bf16> kPrevious = {"previous states"};

  Bf16* Kept(const Pass& pass) const { return pass.cache.Of(layer_).components.back(); }

  int layer_;
};

}  // namespace reprise
