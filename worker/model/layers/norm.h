#pragma once

#include <optional>
#include <vector>

#include "kernels/contract/dense.h"
#include "worker/model/weights/weight_loader.h"

namespace reprise {

struct NormSpec {
  TensorInfo gain;
  float epsilon = 0;
  bool adds_one = false;  // As in RmsNorm.
};

// A root-mean-square norm on a backend. Every rank holds all of it.
class Norm {
 public:
  static StatusOr<Norm> Load(WeightLoader& loader, const NormSpec& spec) {
    return Load(loader, spec, {{0, spec.gain.columns}});
  }

  // For inputs whose elements come in the order of `runs`.
  static StatusOr<Norm> Load(WeightLoader& loader, const NormSpec& spec,
                             const std::vector<Range>& runs) {
    std::vector<TensorWindow> windows;
    windows.reserve(runs.size());
    for (const Range run : runs) windows.push_back(ColumnsOf(spec.gain, run));
    Norm norm;
    ASSIGN_OR_RETURN(norm.gain_, loader.Vector(windows));
    norm.operand_ = {DataOf<Bf16>(norm.gain_), spec.epsilon, spec.adds_one};
    return norm;
  }

  static StatusOr<Norm> WithoutGain(WeightLoader& loader, int width, float epsilon) {
    Norm norm;
    ASSIGN_OR_RETURN(norm.gain_, loader.Zeros(width));
    norm.operand_ = {DataOf<Bf16>(norm.gain_), epsilon, /*adds_one=*/true};
    return norm;
  }

  // Without a spec, it leaves its input as it is.
  static StatusOr<Norm> LoadIfAny(WeightLoader& loader, const std::optional<NormSpec>& spec) {
    return spec ? Load(loader, *spec) : Norm();
  }

  const RmsNorm& operator*() const { return operand_; }

 private:
  Buffer gain_;
  RmsNorm operand_;
};

}  // namespace reprise
