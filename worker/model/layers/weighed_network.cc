#include "worker/model/layers/weighed_network.h"

#include <utility>
#include <vector>

#include "common/base/status.h"

namespace reprise {
namespace {

constexpr Scratch<Bf16> kRowGates = {"row gates"};
// The narrowest product that every backend has. Its columns are all alike.
constexpr int kRowGateColumns = 8;

struct WeighedNetwork final : FeedForward {
  Parts Run(const Pass& pass, Matrix<Bf16> x) const override {
    REPRISE_CHECK(!pass.alone);
    const Matrix<Bf16> gates = {pass.workspace.Of(kRowGates), x.rows, kRowGateColumns};
    pass.ops.Multiply(x, *gate, gates);
    const Parts parts = network->Run(pass, x);
    pass.ops.ScaleBySigmoid(gates, Gating::kByRow, parts);
    return parts;
  }

  std::unique_ptr<Weight> gate;
  std::unique_ptr<FeedForward> network;
};

class WeighedNetworkSpec final : public FeedForwardSpec {
 public:
  WeighedNetworkSpec(TensorInfo gate, std::shared_ptr<const FeedForwardSpec> network)
      : gate_(std::move(gate)), network_(std::move(network)) {}

  void ListTensors(TensorList& list) const override {
    list.Add({gate_});
    network_->ListTensors(list);
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    needs.AddScratch(kRowGates, kRowGateColumns);
    network_->DeclareNeeds(share, needs);
  }

  StatusOr<std::unique_ptr<FeedForward>> Load(WeightLoader& loader,
                                              const RankShare& share) const override {
    auto weighed = std::make_unique<WeighedNetwork>();
    ASSIGN_OR_RETURN(weighed->gate,
                     loader.Stack({WeightUse::kPlain}, std::vector(kRowGateColumns, Whole(gate_))));
    ASSIGN_OR_RETURN(weighed->network, network_->Load(loader, share));
    return weighed;
  }

 private:
  const TensorInfo gate_;
  const std::shared_ptr<const FeedForwardSpec> network_;
};

}  // namespace

std::shared_ptr<const FeedForwardSpec> MakeWeighedNetwork(
    TensorInfo gate, std::shared_ptr<const FeedForwardSpec> network) {
  return std::make_shared<const WeighedNetworkSpec>(std::move(gate), std::move(network));
}

}  // namespace reprise
