#include "worker/model/layers/dflash_head.h"

#include <utility>

namespace reprise {
namespace {

struct DflashHead final : DraftHead {
  void Observe(const Pass& pass, int done) const override { taps.Observe(pass, done); }

  void Follow(const Pass& pass) const override {
    pass.ops.Normalize(taps.Fuse(pass), *state_norm, pass.stream.normed());
    for (const Layer& layer : layers) layer.Store(pass);
  }

  Matrix<Bf16> Draft(const Pass& pass) const override {
    pass.stream.Start(layers.front().input_norm());
    for (size_t index = 0; index < layers.size(); ++index) {
      const Layer& layer = layers[index];
      layer.Store(pass);
      layer.Finish(pass, layer.Mix(pass),
                   index + 1 < layers.size() ? layers[index + 1].input_norm() : *final_norm);
    }
    const Matrix<Bf16> states = pass.stream.normed();
    // If rows guess their own tokens, the one after a row is guessed from the next row.
    return guesses_next ? states : Matrix<Bf16>{states.Row(1), states.rows - 1, states.columns};
  }

  Taps taps;
  Norm state_norm;
  std::vector<Layer> layers;
  Norm final_norm;
  bool guesses_next = false;
};

class DflashHeadSpec final : public DraftHeadSpec {
 public:
  explicit DflashHeadSpec(DflashHeadConfig config) : config_(std::move(config)) {}

  Facts facts() const override {
    return {.most_drafts = config_.block_rows - config_.block.RowsFor(0),
            .reads_last_layer = config_.taps.taps_the_end,
            .block = config_.block};
  }

  void ListTensors(TensorList& list) const override {
    config_.taps.ListTensors(list);
    for (const LayerSpec& layer : config_.layers) layer.ListTensors(list);
    list.Add({config_.state_norm.gain, config_.final_norm.gain});
  }

  std::shared_ptr<const DraftHeadSpec> Caching(KvFormat format) const override {
    DflashHeadConfig config = config_;
    for (LayerSpec& layer : config.layers) layer.CacheIn(format);
    return MakeDflashHead(std::move(config));
  }

  void DeclareCache(const RankShare& share, CacheLayout& layout) const override {
    for (const LayerSpec& layer : config_.layers) {
      layout.AddLayer(CacheSection::kDrafter, layer.mixer->DeclareCache(share));
    }
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    config_.taps.DeclareNeeds(needs);
    for (const LayerSpec& layer : config_.layers) layer.DeclareNeeds(share, needs);
  }

  StatusOr<std::unique_ptr<DraftHead>> Load(WeightLoader& loader, const RankShare& share,
                                            int first_layer) const override {
    auto head = std::make_unique<DflashHead>();
    head->guesses_next = config_.block.guesses_next;
    ASSIGN_OR_RETURN(head->taps, Taps::Load(loader, config_.taps));
    ASSIGN_OR_RETURN(head->state_norm, Norm::Load(loader, config_.state_norm));
    for (int index = first_layer; const LayerSpec& layer : config_.layers) {
      ASSIGN_OR_RETURN(head->layers.emplace_back(), Layer::Load(loader, layer, share, index++));
    }
    ASSIGN_OR_RETURN(head->final_norm, Norm::Load(loader, config_.final_norm));
    return head;
  }

 private:
  const DflashHeadConfig config_;
};

}  // namespace

std::shared_ptr<const DraftHeadSpec> MakeDflashHead(DflashHeadConfig config) {
  return std::make_shared<const DflashHeadSpec>(std::move(config));
}

}  // namespace reprise
