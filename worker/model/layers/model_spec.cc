#include "worker/model/layers/model_spec.h"

namespace reprise {

TensorList ModelSpec::ListTensors() const {
  TensorList list;
  list.Add({embedding, final_norm.gain});
  if (!tied_head) list.Add({head});
  for (const LayerSpec& layer : layers) layer.ListTensors(list);
  if (draft_head != nullptr) draft_head->ListTensors(list);
  return list;
}

CacheLayout ModelSpec::DeclareCache(const RankShare& share) const {
  CacheLayout layout;
  for (const LayerSpec& layer : layers) {
    layout.AddLayer(CacheSection::kModel, layer.mixer->DeclareCache(share));
  }
  if (draft_head != nullptr) draft_head->DeclareCache(share, layout);
  layout.Divide();
  return layout;
}

Needs ModelSpec::DeclareNeeds(const RankShare& share) const {
  Needs needs;
  for (const LayerSpec& layer : layers) layer.DeclareNeeds(share, needs);
  if (draft_head != nullptr) draft_head->DeclareNeeds(share, needs);
  return needs;
}

}  // namespace reprise
