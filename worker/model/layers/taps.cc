#include "worker/model/layers/taps.h"

#include <algorithm>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kTapped = {"tapped states"};
constexpr Scratch<Bf16> kTappedNormed = {"tapped states, normalised"};
constexpr Scratch<Bf16> kFused = {"fused states"};

}  // namespace

void TapsSpec::ListTensors(TensorList& list) const {
  for (const NormSpec& norm : tap_norms) list.Add({norm.gain});
  if (joint_norm) list.Add({joint_norm->gain});
  list.Add({fusion});
}

void TapsSpec::DeclareNeeds(Needs& needs) const {
  needs.AddScratch(kTapped, fusion.columns);
  needs.AddScratch(kFused, fusion.rows);
  if (!tap_norms.empty()) needs.AddScratch(kTappedNormed, fusion.rows);
  if (joint_norm) needs.AddScratch(kTappedNormed, fusion.columns);
}

StatusOr<Taps> Taps::Load(WeightLoader& loader, const TapsSpec& spec) {
  Taps taps;
  taps.layers_ = spec.layers;
  for (const NormSpec& norm : spec.tap_norms) {
    ASSIGN_OR_RETURN(taps.tap_norms_.emplace_back(), Norm::Load(loader, norm));
  }
  if (spec.joint_norm) {
    ASSIGN_OR_RETURN(taps.joint_norm_, Norm::Load(loader, *spec.joint_norm));
  }
  ASSIGN_OR_RETURN(taps.fusion_, loader.Stack({WeightUse::kPlain}, {Whole(spec.fusion)}));
  return taps;
}

void Taps::Observe(const Pass& pass, int layers) const {
  const int tap = static_cast<int>(std::ranges::find(layers_, layers) - layers_.begin());
  if (tap == std::ssize(layers_)) return;
  Matrix<Bf16> states = pass.stream.WholeResidual();
  if (!tap_norms_.empty()) {
    const Matrix<Bf16> normed = pass.Rows(kTappedNormed, states.columns);
    pass.ops.Normalize(states, *tap_norms_[tap], normed);
    states = normed;
  }
  pass.ops.CopyColumns(states, 0, states.columns, pass.Rows(kTapped, fusion_->spec().inputs),
                       tap * states.columns);
}

Matrix<Bf16> Taps::Fuse(const Pass& pass) const {
  Matrix<Bf16> all = pass.Rows(kTapped, fusion_->spec().inputs);
  if (joint_norm_) {
    const Matrix<Bf16> normed = pass.Rows(kTappedNormed, all.columns);
    pass.ops.Normalize(all, **joint_norm_, normed);
    all = normed;
  }
  const Matrix<Bf16> fused = pass.Rows(kFused, fusion_->spec().outputs);
  pass.ops.Multiply(all, *fusion_, fused);
  return fused;
}

}  // namespace reprise
