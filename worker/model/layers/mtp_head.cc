#include "worker/model/layers/mtp_head.h"

#include <utility>

#include "worker/model/layers/handed_state.h"

namespace reprise {
namespace {

// Every rank holds all but its layer whole.
struct MtpHead final : DraftHead {
  // The cache needs neither the layer's attention nor its feed-forward network.
  void Follow(const Pass& pass) const override {
    const Matrix<Bf16> previous = state.Recall(pass, pass.stream.normed());
    state.Keep(pass, pass.stream.normed());
    Store(pass, previous);
  }

  Matrix<Bf16> Draft(const Pass& pass) const override {
    Store(pass, state.Recall(pass, pass.stream.normed()));
    layer.Finish(pass, layer.Mix(pass), *final_norm);
    state.Keep(pass, pass.stream.normed());
    return pass.stream.normed();
  }

  // Starts the stream again from the tokens and `previous`, which it overwrites.
  void Store(const Pass& pass, Matrix<Bf16> previous) const {
    pass.ops.Normalize(previous, *state_norm, pass.stream.normed());
    pass.ops.Multiply(pass.stream.normed(), *from_state, previous);
    pass.stream.Start(*embedding_norm);
    pass.stream.Restart(*from_embedding, previous, layer.input_norm());
    layer.Store(pass);
  }

  HandedState state;
  Layer layer;
  Norm embedding_norm;
  Norm state_norm;
  std::unique_ptr<Weight> from_embedding;  // The layer's input is the sum of these two products.
  std::unique_ptr<Weight> from_state;
  Norm final_norm;
};

class MtpHeadSpec final : public DraftHeadSpec {
 public:
  explicit MtpHeadSpec(MtpHeadConfig config) : config_(std::move(config)) {}

  Facts facts() const override {
    return {.marker = config_.input.name,
            .prefix = config_.prefix,
            .most_drafts = HandedState::kMostDrafts,
            .first_position = 1};
  }

  void ListTensors(TensorList& list) const override {
    config_.layer.ListTensors(list);
    list.Add({config_.embedding_norm.gain, config_.state_norm.gain, config_.input,
              config_.final_norm.gain});
  }

  std::shared_ptr<const DraftHeadSpec> Caching(KvFormat format) const override {
    MtpHeadConfig config = config_;
    config.layer.CacheIn(format);
    return MakeMtpHead(std::move(config));
  }

  void DeclareCache(const RankShare& share, CacheLayout& layout) const override {
    HandedState::DeclareCache(config_.layer, share, layout);
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    config_.layer.DeclareNeeds(share, needs);
    HandedState::DeclareNeeds(config_.layer, needs);
  }

  StatusOr<std::unique_ptr<DraftHead>> Load(WeightLoader& loader, const RankShare& share,
                                            int first_layer) const override {
    const auto load_half = [&](Range half) {
      return loader.Stack({WeightUse::kPlain},
                          {ColumnsOf(config_.input, half.Scaled(hidden_size()))});
    };
    auto head = std::make_unique<MtpHead>();
    head->state = HandedState(first_layer);
    ASSIGN_OR_RETURN(head->layer, Layer::Load(loader, config_.layer, share, first_layer));
    ASSIGN_OR_RETURN(head->from_embedding, load_half({0, 1}));
    ASSIGN_OR_RETURN(head->from_state, load_half({1, 2}));
    ASSIGN_OR_RETURN(head->embedding_norm, Norm::Load(loader, config_.embedding_norm));
    ASSIGN_OR_RETURN(head->state_norm, Norm::Load(loader, config_.state_norm));
    ASSIGN_OR_RETURN(head->final_norm, Norm::Load(loader, config_.final_norm));
    return head;
  }

 private:
  int hidden_size() const { return config_.input.rows; }

  const MtpHeadConfig config_;
};

}  // namespace

std::shared_ptr<const DraftHeadSpec> MakeMtpHead(MtpHeadConfig config) {
  return std::make_shared<const MtpHeadSpec>(std::move(config));
}

}  // namespace reprise
