#include "kernels/cpu/experts.h"

#include "kernels/cpu/instruction_sets.h"
#include "kernels/cpu/packed_weight.h"
#include "kernels/host/fp8_inputs.h"

namespace reprise::cpu {
namespace {

// A matrix in `memory`, which grows to the size of the largest so far and no further.
template <typename T>
Matrix<T> Within(std::vector<T>& memory, int rows, int columns) {
  const int64_t size = int64_t{rows} * columns;
  if (std::ssize(memory) < size) {
    memory = std::vector<T>();  // Frees the old block first.
    memory.resize(size);
  }
  return {memory.data(), rows, columns};
}

// One expert's row of a bias for `weight`, which may be null.
const Bf16* BiasOf(const Bf16* bias, const Weight& weight, int expert) {
  return bias != nullptr ? bias + int64_t{expert} * weight.spec().outputs : nullptr;
}

}  // namespace

int64_t ExpertMixer::Bytes(const ProgramSpec& spec) {
  if (!spec.shapes.experts) return 0;
  const auto [routing, hidden, ffn, slices] = *spec.shapes.experts;
  const int64_t of_use = sizeof(Bf16) * (hidden + ffn) + 2 * (sizeof(ExpertUse) + sizeof(Group));
  return spec.max_rows * (routing.chosen * of_use + int64_t{sizeof(float)} * slices * hidden);
}

void ExpertMixer::Run(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts,
                      Parts shared, Parts out) {
  GroupRows(choices, experts.down->spec().experts);
  const Matrix<Bf16> gated =
      Within(gated_, static_cast<int>(uses_.size()), experts.down->spec().inputs);
  if (gated.columns > 0) MultiplyGated(x, experts, gated);
  RoundInputsOf(*experts.down, gated);
  MultiplyDown(gated, experts, shared, out);
}

void ExpertMixer::GroupRows(Matrix<ExpertChoice> choices, int experts) {
  std::vector<int> next(experts);  // First each expert's count, then the place of its next use.
  for (const ExpertChoice& choice : std::span(choices.data, choices.size())) ++next[choice.expert];
  groups_.clear();
  for (int expert = 0, end = 0; expert < experts; ++expert) {
    end += std::exchange(next[expert], end);
    for (int first = next[expert]; first < end; first += kMaxProductRows) {
      groups_.push_back({expert, {first, std::min(end, first + kMaxProductRows)}});
    }
  }
  uses_.resize(choices.size());
  for (int row = 0; row < choices.rows; ++row) {
    for (const ExpertChoice& choice : std::span(choices.Row(row), choices.columns)) {
      uses_[next[choice.expert]++] = {row, choice.weight};
    }
  }
}

void ExpertMixer::RoundInputsOf(const Weight& weight, Matrix<Bf16> x) {
  if (!weight.spec().fp8_inputs) return;
  pool_.ForRanges(x.rows, [&](int begin, int end) {
    const SubnormalsAsZero mode;
    for (int row = begin; row < end; ++row) RoundThroughFp8(std::span(x.Row(row), x.columns));
  });
}

void ExpertMixer::MultiplyGated(Matrix<Bf16> x, const Experts& experts, Matrix<Bf16> gated) {
  const Weight& gate_and_up = *experts.gate_and_up;
  const auto groups = static_cast<int>(groups_.size());
  const Matrix<Bf16> inputs = Within(inputs_, gated.rows, x.columns);
  pool_.ForRanges(inputs.rows, [&](int begin, int end) {
    for (int i = begin; i < end; ++i) std::copy_n(x.Row(uses_[i].row), x.columns, inputs.Row(i));
  });
  RoundInputsOf(gate_and_up, inputs);
  pool_.ForGrid(groups, Packed(gate_and_up).panels, [&](int index, int begin, int end) {
    const SubnormalsAsZero mode;
    const Group& group = groups_[index];
    routines_.multiply({.x = inputs,
                        .weight = Packed(gate_and_up, group.expert),
                        .result = ProductResult::kGated,
                        .out = gated,
                        .bias = BiasOf(experts.gate_and_up_bias, gate_and_up, group.expert)},
                       group.uses, {begin, end});
  });
}

void ExpertMixer::MultiplyDown(Matrix<Bf16> gated, const Experts& experts, Parts shared,
                               Parts out) {
  const Weight& down = *experts.down;
  const Matrix<Bf16> first = out.first;
  const Matrix<float> totals = Within(totals_, out.count * first.rows, first.columns);
  pool_.ForRanges(Packed(down).panels, [&](int begin, int end) {
    const SubnormalsAsZero mode;
    const int column = begin * kPanelWidth;
    const int width = std::min(end * kPanelWidth, first.columns) - column;
    for (int row = 0; row < totals.rows; ++row) {
      if (shared.count > 0) {
        routines_.widen(shared.first.Row(row) + column, width, totals.Row(row) + column);
      } else {
        std::fill_n(totals.Row(row) + column, width, 0.0F);
      }
    }
    for (const Group& group : groups_) {
      routines_.multiply({.x = gated,
                          .weight = Packed(down, group.expert),
                          .result = ProductResult::kWeighted,
                          .unrounded = {totals.data, first.rows, first.columns},
                          .uses = uses_.data(),
                          .bias = BiasOf(experts.down_bias, down, group.expert)},
                         group.uses, {begin, end});
    }
    for (int row = 0; row < totals.rows; ++row) {
      routines_.round(totals.Row(row) + column, width, first.Row(row) + column);
    }
  });
}

}  // namespace reprise::cpu
