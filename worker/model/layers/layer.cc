#include "worker/model/layers/layer.h"

namespace reprise {

void LayerSpec::CacheIn(KvFormat format) {
  if (auto changed = mixer->Caching(format)) mixer = std::move(changed);
}

void LayerSpec::ListTensors(TensorList& list) const {
  if (mixer_norm) list.Add({mixer_norm->gain});
  mixer->ListTensors(list);
  list.Add({output});
  if (feed_forward_norm) list.Add({feed_forward_norm->gain});
  feed_forward->ListTensors(list);
  if (mixer_result_norm) list.Add({mixer_result_norm->gain});
  if (feed_forward_result_norm) list.Add({feed_forward_result_norm->gain});
  if (output_bias) list.Add({*output_bias});
  if (stream_scale) list.Add({*stream_scale});
}

void LayerSpec::DeclareNeeds(const RankShare& share, Needs& needs) const {
  const int columns = mixer->ResultColumns(share).columns.size();
  if (columns > 0) mixer->DeclareNeeds(share, needs);
  needs.AddScratch(kMixed, columns);
  needs.AddScratch(kMixerInput, columns);  // Room for those rows of kMixed that are kept.
  needs.AddScratch(kParts, output.rows * share.own_slices());
  feed_forward->DeclareNeeds(share, needs);
}

StatusOr<Layer> Layer::Load(WeightLoader& loader, const LayerSpec& spec, const RankShare& share,
                            int index) {
  Layer layer;
  layer.index_ = index;
  ASSIGN_OR_RETURN(layer.mixer_norm_, Norm::LoadIfAny(loader, spec.mixer_norm));
  const ColumnShare result = spec.mixer->ResultColumns(share);
  ASSIGN_OR_RETURN(layer.output_, loader.StackAdaptable(
                                      {.use = WeightUse::kSliced, .slice_ends = result.slice_ends},
                                      {ColumnsOf(spec.output, result.columns)}));
  if (result.columns.size() > 0) {
    ASSIGN_OR_RETURN(layer.mixer_, spec.mixer->Load(loader, share));
  }
  ASSIGN_OR_RETURN(layer.feed_forward_norm_, Norm::LoadIfAny(loader, spec.feed_forward_norm));
  ASSIGN_OR_RETURN(layer.feed_forward_, spec.feed_forward->Load(loader, share));
  if (const auto& norm = spec.mixer_result_norm) {
    ASSIGN_OR_RETURN(layer.mixer_result_norm_, Norm::Load(loader, *norm));
  }
  if (const auto& norm = spec.feed_forward_result_norm) {
    ASSIGN_OR_RETURN(layer.feed_forward_result_norm_, Norm::Load(loader, *norm));
  }
  if (spec.output_bias) {
    ASSIGN_OR_RETURN(layer.output_bias_, loader.Vector(*spec.output_bias));
  }
  if (spec.stream_scale) {
    ASSIGN_OR_RETURN(layer.stream_scale_, loader.Scalar(*spec.stream_scale));
  }
  return layer;
}

void Layer::Store(const Pass& pass, Matrix<Bf16> x) const {
  if (mixer_ != nullptr) mixer_->Store(pass, pass.cache.Of(index_), x);
}

Matrix<Bf16> Layer::Mix(const Pass& pass) const {
  const Matrix<Bf16> mixed = pass.Rows(kMixed, output_->spec().inputs);
  if (mixer_ != nullptr) mixer_->Mix(pass, pass.cache.Of(index_), pass.stream.normed(), mixed);
  return mixed;
}

void Layer::Finish(const Pass& pass, Matrix<Bf16> mixed, const RmsNorm& next_norm) const {
  const auto if_any = [](const std::optional<Norm>& norm) { return norm ? &**norm : nullptr; };
  Parts projected = pass.ops.MultiplySliced(mixed, *output_, pass.alone, pass.workspace.Of(kParts));
  projected.bias = DataOf<Bf16>(output_bias_);
  projected.made_from = {mixed};
  if (mixer_ != nullptr && mixed.rows == pass.ops.rows()) {
    projected.made_from[1] = mixer_->Projected(pass);
  }
  pass.stream.Add(projected, *feed_forward_norm_, if_any(mixer_result_norm_));
  pass.stream.Add(feed_forward_->Run(pass, pass.stream.normed()), next_norm,
                  if_any(feed_forward_result_norm_), stream_scale_);
}

}  // namespace reprise
