#include "worker/model/layers/mtp_head.h"

#include <utility>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kPreviousStates = {"previous states"};

// Every rank holds all but its layer whole.
struct MtpHead final : DraftHead {
  // The cache needs neither the layer's attention nor its feed-forward network.
  void Follow(const Pass& pass) const override {
    pass.ops.RecallStates(pass.stream.normed(), States(pass), Previous(pass));
    pass.ops.KeepStates(pass.stream.normed(), States(pass));
    Store(pass);
  }

  void Draft(const Pass& pass) const override {
    pass.ops.RecallStates(pass.stream.normed(), States(pass), Previous(pass));
    Store(pass);
    layer.Finish(pass, layer.Mix(pass), *final_norm);
    pass.ops.KeepStates(pass.stream.normed(), States(pass));
  }

  // Starts the stream again from the tokens and Previous(), which it overwrites.
  void Store(const Pass& pass) const {
    pass.ops.Normalize(Previous(pass), *state_norm, pass.stream.normed());
    pass.ops.Multiply(pass.stream.normed(), *from_state, Previous(pass));
    pass.stream.Start(*embedding_norm);
    pass.stream.Restart(*from_embedding, Previous(pass), layer.input_norm());
    layer.Store(pass);
  }

  Bf16* States(const Pass& pass) const { return pass.cache.Of(index).components.back(); }
  Matrix<Bf16> Previous(const Pass& pass) const {
    return pass.Rows(kPreviousStates, from_state->spec().inputs);
  }

  int index = 0;  // Of its layer, in the CacheLayout.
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

  // One more draft would displace the state of a row that the sequence may have to go on from.
  Facts facts() const override {
    return {.marker = config_.input.name,
            .prefix = config_.prefix,
            .most_drafts = kStatesPerPage - 1,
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
    std::vector<CacheComponent> components = config_.layer.mixer->DeclareCache(share);
    components.push_back({.name = "final state",
                          .kind = BoundaryState{kStatesPerPage},
                          .part_bytes = hidden_size() * int{sizeof(Bf16)},
                          .held = {0, 1}});
    layout.AddLayer(CacheSection::kDrafter, components);
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    config_.layer.DeclareNeeds(share, needs);
    needs.AddScratch(kPreviousStates, hidden_size());
  }

  StatusOr<std::unique_ptr<DraftHead>> Load(WeightLoader& loader, const RankShare& share,
                                            int first_layer) const override {
    const auto load_half = [&](Range half) {
      return loader.Stack({WeightUse::kPlain},
                          {ColumnsOf(config_.input, half.Scaled(hidden_size()))});
    };
    auto head = std::make_unique<MtpHead>();
    head->index = first_layer;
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
