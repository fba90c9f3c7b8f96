#pragma once

#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/thread_pool.h"

namespace reprise::cpu {

// Divides Operations::MultiplyExperts between threads. Rows are grouped by expert, so that each
// expert's weights are read once. A thread then takes some outputs through all experts in order.
class ExpertMixer {
 public:
  // The most memory that one takes.
  static int64_t Bytes(const ProgramSpec& spec);

  // `routines` and `pool` outlive this.
  ExpertMixer(const Routines& routines, ThreadPool& pool) : routines_(routines), pool_(pool) {}

  // Writes a part for each slice.
  void Run(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts, Parts shared,
           Parts out);

 private:
  // Some of one expert's entries of `uses_`, few enough for one product.
  struct Group {
    int expert = 0;
    Range uses;
  };

  void GroupRows(Matrix<ExpertChoice> choices, int experts);
  void RoundInputsOf(const Weight& weight, Matrix<Bf16> x);
  void MultiplyGated(Matrix<Bf16> x, const Experts& experts, Matrix<Bf16> gated);
  void MultiplyDown(Matrix<Bf16> gated, const Experts& experts, Parts shared, Parts out);

  const Routines& routines_;
  ThreadPool& pool_;
  std::vector<ExpertUse> uses_;  // By expert, then by row.
  std::vector<Group> groups_;
  std::vector<Bf16> inputs_;   // A row of x for each use.
  std::vector<Bf16> gated_;    // A row for each use.
  std::vector<float> totals_;  // Shaped like the parts.
};

}  // namespace reprise::cpu
