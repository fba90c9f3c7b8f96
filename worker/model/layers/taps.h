// What a trained drafter sees of the model: its residual stream between some layers, fused into one
// state for each row. Every rank holds all of it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/model/layers/norm.h"
#include "worker/model/layers/pass.h"

namespace reprise {

struct TapsSpec {
  std::vector<int> layers;          // How many the stream has been through at each tap. Ascending.
  bool taps_the_end = false;        // The last is past all of the model's layers.
  std::vector<NormSpec> tap_norms;  // One for each, or none.
  std::optional<NormSpec> joint_norm;
  TensorInfo fusion;  // Its columns take one tap after another.

  void ListTensors(TensorList& list) const;
  void DeclareNeeds(Needs& needs) const;
};

class Taps {
 public:
  static StatusOr<Taps> Load(WeightLoader& loader, const TapsSpec& spec);

  // As DraftHead::Observe.
  void Observe(const Pass& pass, int layers) const;
  // After the last tap. The caller may overwrite the result.
  Matrix<Bf16> Fuse(const Pass& pass) const;

 private:
  std::vector<int> layers_;
  std::vector<Norm> tap_norms_;
  std::optional<Norm> joint_norm_;
  std::unique_ptr<Weight> fusion_;
};

}  // namespace reprise
