#include "worker/model/layers/eagle_head.h"

#include <utility>

#include "worker/model/layers/handed_state.h"

namespace reprise {
namespace {

constexpr Scratch<Bf16> kNormedState = {"normalised state"};
constexpr Scratch<Bf16> kEmbeddingAndState = {"embedding and state"};

struct EagleHead final : DraftHead {
  void Observe(const Pass& pass, int layers) const override { taps.Observe(pass, layers); }

  // The cache needs neither the layer's attention nor its feed-forward network.
  void Follow(const Pass& pass) const override {
    const Matrix<Bf16> fused = taps.Fuse(pass);
    const Matrix<Bf16> previous = state.Recall(pass, fused);
    state.Keep(pass, fused);
    Store(pass, previous);
  }

  Matrix<Bf16> Draft(const Pass& pass) const override {
    const Matrix<Bf16> previous = state.Recall(pass, pass.stream.normed());
    const Matrix<Bf16> normed = Store(pass, previous);
    pass.stream.Replace(starts_from_normed ? normed : previous);
    layer.Finish(pass, layer.Mix(pass), *final_norm);
    state.Keep(pass, hands_on_normed ? pass.stream.normed() : pass.stream.WholeResidual());
    return pass.stream.normed();
  }

  // Returns `previous` after its norm.
  Matrix<Bf16> Store(const Pass& pass, Matrix<Bf16> previous) const {
    const int width = previous.columns;
    const Matrix<Bf16> normed = pass.Rows(kNormedState, width);
    const Matrix<Bf16> both = pass.Rows(kEmbeddingAndState, 2 * width);
    pass.ops.Normalize(previous, *state_norm, normed);
    pass.stream.Start(layer.input_norm());
    pass.ops.CopyColumns(pass.stream.normed(), 0, width, both, 0);
    pass.ops.CopyColumns(normed, 0, width, both, width);
    layer.Store(pass, both);
    return normed;
  }

  Taps taps;
  HandedState state;
  Norm state_norm;
  Layer layer;
  Norm final_norm;
  bool starts_from_normed = false;
  bool hands_on_normed = false;
};

class EagleHeadSpec final : public DraftHeadSpec {
 public:
  explicit EagleHeadSpec(EagleHeadConfig config) : config_(std::move(config)) {}

  Facts facts() const override {
    return {.most_drafts = HandedState::kMostDrafts,
            .first_position = 1,
            .reads_last_layer = config_.taps.taps_the_end};
  }

  void ListTensors(TensorList& list) const override {
    config_.taps.ListTensors(list);
    config_.layer.ListTensors(list);
    list.Add({config_.state_norm.gain, config_.final_norm.gain});
  }

  std::shared_ptr<const DraftHeadSpec> Caching(KvFormat format) const override {
    EagleHeadConfig config = config_;
    config.layer.CacheIn(format);
    return MakeEagleHead(std::move(config));
  }

  void DeclareCache(const RankShare& share, CacheLayout& layout) const override {
    HandedState::DeclareCache(config_.layer, share, layout);
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    config_.taps.DeclareNeeds(needs);
    config_.layer.DeclareNeeds(share, needs);
    HandedState::DeclareNeeds(config_.layer, needs);
    needs.AddScratch(kNormedState, config_.layer.output.rows);
    needs.AddScratch(kEmbeddingAndState, 2 * config_.layer.output.rows);
  }

  StatusOr<std::unique_ptr<DraftHead>> Load(WeightLoader& loader, const RankShare& share,
                                            int first_layer) const override {
    auto head = std::make_unique<EagleHead>();
    head->state = HandedState(first_layer);
    head->starts_from_normed = config_.starts_from_normed;
    head->hands_on_normed = config_.hands_on_normed;
    ASSIGN_OR_RETURN(head->taps, Taps::Load(loader, config_.taps));
    ASSIGN_OR_RETURN(head->state_norm, Norm::Load(loader, config_.state_norm));
    ASSIGN_OR_RETURN(head->layer, Layer::Load(loader, config_.layer, share, first_layer));
    ASSIGN_OR_RETURN(head->final_norm, Norm::Load(loader, config_.final_norm));
    return head;
  }

 private:
  const EagleHeadConfig config_;
};

}  // namespace

std::shared_ptr<const DraftHeadSpec> MakeEagleHead(EagleHeadConfig config) {
  return std::make_shared<const EagleHeadSpec>(std::move(config));
}

}  // namespace reprise
