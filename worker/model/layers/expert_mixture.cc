#include "worker/model/layers/expert_mixture.h"

#include <utility>
#include <vector>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kRouterInput = {"router input"};
constexpr Scratch<float> kRouterLogits = {"router logits"};
constexpr Scratch<ExpertChoice> kChoices = {"choices"};

struct ExpertMixture final : FeedForward {
  // Every rank routes for itself, from the same bits, so all make the same choices.
  Parts Run(const Pass& pass, Matrix<Bf16> x) const override {
    const Matrix<float> logits = {pass.workspace.Of(kRouterLogits), x.rows, routing.experts};
    const Matrix<ExpertChoice> choices = {pass.workspace.Of(kChoices), x.rows, routing.chosen};
    Matrix<Bf16> routed = x;
    if (router_norm) {
      routed.data = pass.workspace.Of(kRouterInput);
      pass.ops.Normalize(pass.stream.normed(), **router_norm, routed);
    }
    pass.ops.MultiplyLogits(routed, *router, logits);
    pass.ops.Route(logits, {DataOf<float>(router_bias), DataOf<float>(expert_scales)}, choices);
    // The experts add to each slice's part, so the shared network must leave its parts apart.
    Pass apart = pass;
    apart.alone = false;
    const Parts start = shared != nullptr ? shared->Run(apart, x) : Parts{.count = 0};
    return pass.ops.MultiplyExperts(x, choices,
                                    {experts.gate_and_up.get(), experts.down.get(),
                                     DataOf<Bf16>(gate_and_up_bias), DataOf<Bf16>(down_bias)},
                                    start, pass.alone, pass.workspace.Of(kParts));
  }

  Routing routing;
  std::unique_ptr<Weight> router;
  std::optional<Norm> router_norm;
  Buffer router_bias, expert_scales;  // In fp32. These and the next may be null.
  Buffer gate_and_up_bias, down_bias;
  GatedWeights experts;
  std::unique_ptr<FeedForward> shared;
};

class ExpertMixtureSpec final : public FeedForwardSpec {
 public:
  explicit ExpertMixtureSpec(ExpertMixtureConfig config) : config_(std::move(config)) {}

  void ListTensors(TensorList& list) const override {
    if (config_.shared != nullptr) config_.shared->ListTensors(list);
    list.Add({config_.router});
    if (config_.router_bias) list.Add({*config_.router_bias});
    if (config_.expert_scales) list.Add({*config_.expert_scales});
    if (config_.router_norm) list.Add({config_.router_norm->gain});
    ListExperts(config_.expert, "", list);
    if (config_.biases) ListExperts(config_.biases, "_bias", list);
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    if (config_.shared != nullptr) config_.shared->DeclareNeeds(share, needs);
    needs.shapes.experts = {.routing = config_.routing,
                            .hidden = config_.router.columns,
                            .ffn = share.CutColumns(config_.expert(0).width()).columns.size(),
                            .slices = share.own_slices()};
    if (config_.router_norm) needs.AddScratch(kRouterInput, config_.router.columns);
    needs.AddScratch(kRouterLogits, config_.routing.experts);
    needs.AddScratch(kChoices, config_.routing.chosen);
  }

  StatusOr<std::unique_ptr<FeedForward>> Load(WeightLoader& loader,
                                              const RankShare& share) const override {
    auto mixture = std::make_unique<ExpertMixture>();
    mixture->routing = config_.routing;
    if (config_.shared != nullptr) {
      ASSIGN_OR_RETURN(mixture->shared, config_.shared->Load(loader, share));
    }
    RETURN_IF_ERROR(LoadRouter(loader, *mixture));
    ASSIGN_OR_RETURN(mixture->experts, GatedWeights::Load(loader, share, Experts()));
    if (config_.biases) RETURN_IF_ERROR(LoadBiases(loader, share, *mixture));
    return mixture;
  }

 private:
  // `of_expert(id)` has a gate, an "up" and a "down".
  void ListExperts(const auto& of_expert, const std::string& suffix, TensorList& list) const {
    const int count = config_.routing.experts;
    TensorStack gate_and_up{config_.gate_and_up_stack + suffix, count, {}, config_.stack_order};
    TensorStack down{config_.down_stack + suffix, count, {}, config_.stack_order};
    for (int id = 0; id < count; ++id) {
      const auto expert = of_expert(id);
      list.Add({expert.gate, expert.up, expert.down});
      gate_and_up.matrices.insert(gate_and_up.matrices.end(), {expert.gate, expert.up});
      down.matrices.push_back(expert.down);
    }
    list.stacks.push_back(std::move(gate_and_up));
    list.stacks.push_back(std::move(down));
  }

  Status LoadRouter(WeightLoader& loader, ExpertMixture& mixture) const {
    ASSIGN_OR_RETURN(mixture.router,
                     loader.Vocabulary(config_.router, {0, config_.routing.experts}));
    if (config_.router_norm) {
      ASSIGN_OR_RETURN(mixture.router_norm, Norm::Load(loader, *config_.router_norm));
    }
    if (config_.router_bias) {
      ASSIGN_OR_RETURN(mixture.router_bias, loader.FloatVector(*config_.router_bias));
    }
    if (config_.expert_scales) {
      ASSIGN_OR_RETURN(mixture.expert_scales, loader.FloatVector(*config_.expert_scales));
    }
    return OkStatus();
  }

  Status LoadBiases(WeightLoader& loader, const RankShare& share, ExpertMixture& mixture) const {
    const Range own = share.CutColumns(config_.expert(0).width()).columns;
    if (own.size() == 0) return OkStatus();
    std::vector<TensorWindow> gate_and_up;
    std::vector<TensorWindow> down;
    for (int id = 0; id < config_.routing.experts; ++id) {
      const ExpertMixtureConfig::Biases biases = config_.biases(id);
      gate_and_up.insert(gate_and_up.end(),
                         {ColumnsOf(biases.gate, own), ColumnsOf(biases.up, own)});
      down.push_back(Whole(biases.down));
    }
    ASSIGN_OR_RETURN(mixture.gate_and_up_bias, loader.Vector(gate_and_up));
    // The model's first slice takes it, whatever the ranks.
    if (own.begin == 0) {
      ASSIGN_OR_RETURN(mixture.down_bias, loader.Vector(down));
    }
    return OkStatus();
  }

  std::vector<GatedNetworkConfig> Experts() const {
    std::vector<GatedNetworkConfig> experts(config_.routing.experts);
    for (int id = 0; id < config_.routing.experts; ++id) experts[id] = config_.expert(id);
    return experts;
  }

  const ExpertMixtureConfig config_;
};

}  // namespace

std::shared_ptr<const FeedForwardSpec> MakeExpertMixture(ExpertMixtureConfig config) {
  return std::make_shared<const ExpertMixtureSpec>(std::move(config));
}

}  // namespace reprise
