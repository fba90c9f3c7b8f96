// The tensor names that most decoders share, as transformers saves them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "worker/model/families/decoder_config.h"
#include "worker/model/layers/attention.h"
#include "worker/model/layers/expert_mixture.h"
#include "worker/model/layers/model_spec.h"

namespace reprise {

// A model with its embedding, final norm and head, and no layers yet.
ModelSpec ModelWithoutLayers(const DecoderConfig& decoder);

// For a norm whose gain is stored less 1.
NormSpec StoredLessOne(NormSpec norm);

// Names one layer's tensors. A `module` is such as "self_attn.q_proj".
class LayerNames {
 public:
  // `format` is that of its projections.
  LayerNames(const DecoderConfig& decoder, int layer, WeightFormat format);
  // For a layer that is not one of the model's own. `prefix` ends with a dot.
  LayerNames(const DecoderConfig& decoder, std::string prefix, WeightFormat format);

  const std::string& prefix() const { return prefix_; }

  TensorInfo Matrix(std::string_view module, int rows, int columns) const;
  // A matrix that may be quantised.
  TensorInfo Projection(std::string_view module, int rows, int columns) const;
  TensorInfo Gain(std::string_view module, int size, std::string_view name = "weight") const;
  TensorInfo Bias(std::string_view module, int size, std::string_view name = "bias") const;
  NormSpec Norm(std::string_view module, int size) const;

  // With neither biases nor norms.
  AttentionConfig Attention(const AttentionShape& shape, const RopeConfig& rope) const;
  GatedNetworkConfig Network(std::string_view module, int width) const;
  // The same, where the gate is stored above "up" as `gate_and_up`.
  GatedNetworkConfig FusedNetwork(std::string_view gate_and_up, std::string_view down,
                                  int width) const;
  // With no bias and no shared network. `format` is the experts' own.
  ExpertMixtureConfig Experts(const Routing& routing, int width, WeightFormat format,
                              const std::string& module = "mlp.experts",
                              Activation activation = Activation::kSilu) const;

  // A layer with a norm before each half. The mixer's result is `mixed_columns` wide.
  LayerSpec PreNormLayer(std::shared_ptr<const MixerSpec> mixer, int mixed_columns,
                         std::shared_ptr<const FeedForwardSpec> feed_forward) const;
  // The same, of attention and the dense network "mlp".
  LayerSpec DenseLayer(const AttentionConfig& attention) const;

 private:
  DecoderConfig decoder_;
  std::string prefix_;
  WeightFormat format_;
};

// The format of the projections that are not experts, in a model whose experts have `format`. NVFP4
// and MXFP4 are taken to cover the experts alone, as in NVIDIA's and OpenAI's releases.
inline WeightFormat FormatBesideExperts(WeightFormat format) {
  const bool fp4 = format == WeightFormat::kNvfp4 || format == WeightFormat::kMxfp4;
  return fp4 ? WeightFormat::kBf16 : format;
}

}  // namespace reprise
