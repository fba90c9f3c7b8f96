#include "worker/model/layers/branches.h"

#include <utility>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kBranchInput = {"branch input"};
constexpr Scratch<Bf16> kBranchResults = {"branch results"};

struct Branches final : FeedForward {
  struct Branch {
    Norm input_norm;
    std::unique_ptr<FeedForward> network;
    Norm result_norm;
  };

  // A norm needs a whole sum, so the ranks add each branch's parts here, and none are left.
  Parts Run(const Pass& pass, Matrix<Bf16> x) const override {
    const Matrix<Bf16> input = {pass.workspace.Of(kBranchInput), x.rows, x.columns};
    for (const Branch& branch : all) {
      pass.ops.Normalize(x, *branch.input_norm, input);
      pass.stream.AddBranch(branch.network->Run(pass, input), *branch.result_norm,
                            pass.workspace.Of(kBranchResults));
    }
    return {.count = 0};
  }

  std::vector<Branch> all;
};

class BranchesSpec final : public FeedForwardSpec {
 public:
  explicit BranchesSpec(std::vector<BranchSpec> branches) : branches_(std::move(branches)) {}

  void ListTensors(TensorList& list) const override {
    for (const BranchSpec& branch : branches_) {
      list.Add({branch.input_norm.gain, branch.result_norm.gain});
      branch.network->ListTensors(list);
    }
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    const int hidden = branches_.front().input_norm.gain.columns;
    needs.AddScratch(kBranchInput, hidden);
    needs.AddScratch(kBranchResults, hidden * static_cast<int>(branches_.size() + 1));
    for (const BranchSpec& branch : branches_) branch.network->DeclareNeeds(share, needs);
  }

  StatusOr<std::unique_ptr<FeedForward>> Load(WeightLoader& loader,
                                              const RankShare& share) const override {
    auto loaded = std::make_unique<Branches>();
    for (const BranchSpec& spec : branches_) {
      Branches::Branch& branch = loaded->all.emplace_back();
      ASSIGN_OR_RETURN(branch.input_norm, Norm::Load(loader, spec.input_norm));
      ASSIGN_OR_RETURN(branch.network, spec.network->Load(loader, share));
      ASSIGN_OR_RETURN(branch.result_norm, Norm::Load(loader, spec.result_norm));
    }
    return loaded;
  }

 private:
  const std::vector<BranchSpec> branches_;
};

}  // namespace

std::shared_ptr<const FeedForwardSpec> MakeBranches(std::vector<BranchSpec> branches) {
  return std::make_shared<const BranchesSpec>(std::move(branches));
}

}  // namespace reprise
