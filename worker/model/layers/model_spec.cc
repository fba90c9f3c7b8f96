#include "worker/model/layers/model_spec.h"

#include <utility>

namespace reprise {

TensorList ModelSpec::ListTensors() const {
  TensorList list;
  list.Add({embedding, final_norm.gain});
  if (!tied_head) list.Add({head});
  for (const LayerSpec& layer : layers) layer.ListTensors(list);
  if (draft_head != nullptr) draft_head->ListTensors(list);
  if (draft_vocabulary.embedding) list.Add({*draft_vocabulary.embedding});
  if (draft_vocabulary.head) list.Add({*draft_vocabulary.head});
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
  if (draft_head == nullptr) return needs;
  LayerShapes own = std::exchange(needs.shapes, {});
  draft_head->DeclareNeeds(share, needs);
  needs.draft_shapes = std::exchange(needs.shapes, std::move(own));
  if (auto& latent = needs.draft_shapes.latent)
    latent->first_key = draft_head->facts().first_position;
  return needs;
}

}  // namespace reprise
