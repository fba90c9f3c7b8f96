// A layer is a mixer, which reads other positions through its cache, and then a feed-forward
// network, which works on each row alone. Any of the one goes with any of the other.
//
// Each comes as a spec, which knows sizes and tensor names and is the same on every rank, and as
// what the spec loads: one rank's share of it, on a backend.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/model/layers/norm.h"
#include "worker/model/layers/pass.h"
#include "worker/model/layers/rank_share.h"

namespace reprise {

// `x` is the layer's input, after any norm. A step stores and then mixes one layer after another.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // Adds the step's rows to the cache. If nothing needs the layer's result, Mix does not follow.
  virtual void Store(const Pass& pass, LayerCache cache, Matrix<Bf16> x) const = 0;
  // Fills `out`, which is the input of the layer's output projection.
  virtual void Mix(const Pass& pass, LayerCache cache, Matrix<Bf16> x, Matrix<Bf16> out) const = 0;
  // Scratch that Store fills for Mix alone, if it is worth naming in Parts::made_from.
  virtual Matrix<Bf16> Projected(const Pass& /*pass*/) const { return {}; }
};

class MixerSpec {
 public:
  virtual ~MixerSpec() = default;

  virtual void ListTensors(TensorList& list) const = 0;
  // Which columns of the whole mixer's result a rank makes. If none, it loads and runs no mixer.
  virtual ColumnShare ResultColumns(const RankShare& share) const = 0;
  virtual std::vector<CacheComponent> DeclareCache(const RankShare& share) const = 0;
  // The same mixer with its keys and values in `format`, or null if it caches none.
  virtual std::shared_ptr<const MixerSpec> Caching(KvFormat /*format*/) const { return nullptr; }
  virtual void DeclareNeeds(const RankShare& share, Needs& needs) const = 0;
  virtual StatusOr<std::unique_ptr<Mixer>> Load(WeightLoader& loader,
                                                const RankShare& share) const = 0;
};

class FeedForward {
 public:
  virtual ~FeedForward() = default;

  // Returns the rank's parts of the result, in kParts, or none if it has left its result with
  // ResidualStream::AddBranch. `x` may have fewer rows than the step.
  virtual Parts Run(const Pass& pass, Matrix<Bf16> x) const = 0;
};

class FeedForwardSpec {
 public:
  virtual ~FeedForwardSpec() = default;

  virtual void ListTensors(TensorList& list) const = 0;
  virtual void DeclareNeeds(const RankShare& share, Needs& needs) const = 0;
  virtual StatusOr<std::unique_ptr<FeedForward>> Load(WeightLoader& loader,
                                                      const RankShare& share) const = 0;
};

struct LayerSpec {
  std::optional<NormSpec> mixer_norm;
  std::shared_ptr<const MixerSpec> mixer;
  TensorInfo output;  // From the mixer's result back to the residual stream.
  std::optional<NormSpec> feed_forward_norm;
  std::shared_ptr<const FeedForwardSpec> feed_forward;
  // Of the two halves' results, before they join the residual stream.
  std::optional<NormSpec> mixer_result_norm, feed_forward_result_norm;
  std::optional<TensorInfo> output_bias;
  std::optional<TensorInfo> stream_scale;  // One number, by which the stream is scaled at the end.

  void CacheIn(KvFormat format);
  void ListTensors(TensorList& list) const;
  void DeclareNeeds(const RankShare& share, Needs& needs) const;
};

class Layer {
 public:
  // `index` is the layer's in the CacheLayout.
  static StatusOr<Layer> Load(WeightLoader& loader, const LayerSpec& spec, const RankShare& share,
                              int index);

  // What the stream must be normalised with when the layer's turn comes.
  const RmsNorm& input_norm() const { return *mixer_norm_; }

  // The three stages. Before Finish the stream may drop rows, if the same are dropped from `mixed`.
  void Store(const Pass& pass) const { Store(pass, pass.stream.normed()); }
  // With `x` in place of the stream, for a mixer that reads its input only to store it.
  void Store(const Pass& pass, Matrix<Bf16> x) const;
  Matrix<Bf16> Mix(const Pass& pass) const;
  // Leaves the stream normalised with `next_norm`.
  void Finish(const Pass& pass, Matrix<Bf16> mixed, const RmsNorm& next_norm) const;

 private:
  int index_ = 0;
  Norm mixer_norm_;
  std::unique_ptr<Mixer> mixer_;  // Null on a rank that makes none of its result.
  std::unique_ptr<Weight> output_;
  Norm feed_forward_norm_;
  std::unique_ptr<FeedForward> feed_forward_;
  std::optional<Norm> mixer_result_norm_, feed_forward_result_norm_;
  Buffer output_bias_;  // May be null.
  std::optional<float> stream_scale_;
};

}  // namespace reprise
