#pragma once

#include <vector>

#include "kernels/host/forwarding_operations.h"
#include "tests/support/forwarding_backend.h"

namespace reprise {

// Notes where a model writes its choices of experts, and so adds nothing to a step's work.
class RoutingWatch final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    if (spec.shapes.experts) routing_ = spec.shapes.experts->routing;
    return ForwardingBackend::Compile(spec, [this, forward](Operations& real) {
      Watcher watcher(real, choices_);
      forward(watcher);
    });
  }

  // How many of the last step's rows from `first` to `end` chose each expert, in the last layer
  // that routed them. The model's final layer routes only as many rows as there are outputs.
  StatusOr<std::vector<int>> CountChoices(int first, int end) {
    if (choices_ == nullptr) return FailedPrecondition("the model has no experts");
    std::vector<ExpertChoice> choices(int64_t{end - first} * routing_.chosen);
    RETURN_IF_ERROR(CopyToHost(choices_ + int64_t{first} * routing_.chosen,
                               std::as_writable_bytes(std::span(choices))));
    std::vector<int> counts(routing_.experts);
    for (const ExpertChoice& choice : choices) ++counts.at(choice.expert);
    return counts;
  }

 private:
  class Watcher final : public ForwardingOperations {
   public:
    Watcher(Operations& real, const ExpertChoice*& choices)
        : ForwardingOperations(real), choices_(choices) {}

    void Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) override {
      choices_ = choices.data;
      inner().Route(logits, terms, choices);
    }

   private:
    const ExpertChoice*& choices_;
  };

  Routing routing_;
  const ExpertChoice* choices_ = nullptr;
};

}  // namespace reprise
