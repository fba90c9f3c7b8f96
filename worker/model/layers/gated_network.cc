#include "worker/model/layers/gated_network.h"

#include <utility>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kGated = {"gated"};
constexpr Scratch<Bf16> kGateAndUp = {"gate and up"};

class GatedNetwork final : public FeedForward {
 public:
  explicit GatedNetwork(GatedWeights weights) : weights_(std::move(weights)) {}

  Parts Run(const Pass& pass, Matrix<Bf16> x) const override {
    const Matrix<Bf16> gated = {pass.workspace.Of(kGated), x.rows, weights_.down->spec().inputs};
    if (gated.columns > 0) {
      pass.ops.MultiplyGated(x, *weights_.gate_and_up, pass.workspace.Of(kGateAndUp), gated);
    }
    Parts parts =
        pass.ops.MultiplySliced(gated, *weights_.down, pass.alone, pass.workspace.Of(kParts));
    parts.made_from = {gated};
    return parts;
  }

 private:
  const GatedWeights weights_;
};

class GatedNetworkSpec final : public FeedForwardSpec {
 public:
  explicit GatedNetworkSpec(GatedNetworkConfig config) : config_(std::move(config)) {}

  void ListTensors(TensorList& list) const override {
    list.Add({config_.gate, config_.up, config_.down});
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    const int columns = share.CutColumns(config_.width()).columns.size();
    needs.AddScratch(kGated, columns);
    needs.AddScratch(kGateAndUp, 2 * columns);
  }

  StatusOr<std::unique_ptr<FeedForward>> Load(WeightLoader& loader,
                                              const RankShare& share) const override {
    ASSIGN_OR_RETURN(GatedWeights weights,
                     GatedWeights::Load(loader, share, {&config_, 1}, /*adaptable=*/true));
    return std::make_unique<GatedNetwork>(std::move(weights));
  }

 private:
  const GatedNetworkConfig config_;
};

}  // namespace

std::shared_ptr<const FeedForwardSpec> MakeGatedNetwork(GatedNetworkConfig config) {
  return std::make_shared<const GatedNetworkSpec>(std::move(config));
}

StatusOr<GatedWeights> GatedWeights::Load(WeightLoader& loader, const RankShare& share,
                                          std::span<const GatedNetworkConfig> networks,
                                          bool adaptable) {
  const ColumnShare own = share.CutColumns(networks.front().width());
  std::vector<TensorWindow> gate_and_up;
  std::vector<TensorWindow> down;
  for (const GatedNetworkConfig& network : networks) {
    gate_and_up.push_back(RowsOf(network.gate, own.columns));
    gate_and_up.push_back(RowsOf(network.up, own.columns));
    down.push_back(ColumnsOf(network.down, own.columns));
  }
  const auto count = static_cast<int>(networks.size());
  const auto stack = [&](const WeightSpec& spec, const std::vector<TensorWindow>& windows) {
    return adaptable ? loader.StackAdaptable(spec, windows) : loader.Stack(spec, windows);
  };
  GatedWeights weights;
  ASSIGN_OR_RETURN(
      weights.down,
      stack({.use = WeightUse::kSliced, .slice_ends = own.slice_ends, .experts = count}, down));
  if (own.columns.size() == 0) return weights;
  ASSIGN_OR_RETURN(
      weights.gate_and_up,
      stack({.use = WeightUse::kGated, .experts = count, .activation = networks.front().activation},
            gate_and_up));
  return weights;
}

}  // namespace reprise
