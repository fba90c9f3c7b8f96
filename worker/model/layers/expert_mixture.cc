#include "worker/model/layers/expert_mixture.h"

#include <utility>

namespace reprise {
namespace {

constexpr Scratch<float> kRouterLogits = {"router logits"};
constexpr Scratch<ExpertChoice> kChoices = {"choices"};

struct ExpertMixture final : FeedForward {
  // Every rank routes for itself, from the same bits, so all make the same choices.
  Parts Run(const Pass& pass, Matrix<Bf16> x) const override {
    const Matrix<float> logits = {pass.workspace.Of(kRouterLogits), x.rows, routing.experts};
    const Matrix<ExpertChoice> choices = {pass.workspace.Of(kChoices), x.rows, routing.chosen};
    pass.ops.MultiplyLogits(x, *router, logits);
    pass.ops.Route(logits, DataOf<float>(router_bias), choices);
    // The experts add to each slice's part, so the shared network must leave its parts apart.
    Pass apart = pass;
    apart.alone = false;
    const Parts start = shared != nullptr ? shared->Run(apart, x) : Parts{.count = 0};
    return pass.ops.MultiplyExperts(x, choices, {experts.gate_and_up.get(), experts.down.get()},
                                    start, pass.alone, pass.workspace.Of(kParts));
  }

  Routing routing;
  std::unique_ptr<Weight> router;
  Buffer router_bias;  // In fp32. May be null.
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
    TensorStack gate_and_up{config_.gate_and_up_stack, config_.routing.experts};
    TensorStack down{config_.down_stack, config_.routing.experts};
    for (const GatedNetworkConfig& expert : Experts()) {
      list.Add({expert.gate, expert.up, expert.down});
      gate_and_up.matrices.insert(gate_and_up.matrices.end(), {expert.gate, expert.up});
      down.matrices.push_back(expert.down);
    }
    list.stacks.push_back(std::move(gate_and_up));
    list.stacks.push_back(std::move(down));
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    if (config_.shared != nullptr) config_.shared->DeclareNeeds(share, needs);
    needs.shapes.experts = {.routing = config_.routing,
                            .hidden = config_.router.columns,
                            .ffn = share.CutColumns(config_.expert(0).width()).columns.size(),
                            .slices = share.own_slices()};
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
    ASSIGN_OR_RETURN(mixture->router,
                     loader.Vocabulary(config_.router, {0, config_.routing.experts}));
    if (config_.router_bias) {
      ASSIGN_OR_RETURN(mixture->router_bias, loader.FloatVector(*config_.router_bias));
    }
    ASSIGN_OR_RETURN(mixture->experts, GatedWeights::Load(loader, share, Experts()));
    return mixture;
  }

 private:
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
