#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/contract/backend.h"

namespace reprise {

// Attention alone, over one sequence's synthetic cache, with inputs that depend on their position
// alone. Its results enter every fingerprint, so its synthetic values never change.
class AttentionRig {
 public:
  // A rig can run this many rows on each side of each of its boundaries, all in one step.
  static constexpr int kReach = 10;

  // One for each kind of attention in `shapes`. Each has `boundaries`, and those that its shape
  // adds, such as the position where selection starts. `backend` outlives them.
  static StatusOr<std::vector<std::unique_ptr<AttentionRig>>> ForEachShape(
      Backend& backend, const LayerShapes& shapes, std::span<const int> boundaries,
      int page_tokens);

  static StepSequence Around(int boundary) { return {boundary - kReach, 2 * kReach}; }

  const std::vector<int>& boundaries() const { return boundaries_; }

  // The result of each row of one step of `pieces`, each of which reads the same cache.
  StatusOr<std::vector<std::vector<Bf16>>> Run(std::span<const StepSequence> pieces);

 private:
  AttentionRig(Backend& backend, std::vector<int> boundaries, int page_tokens);

  Status Prepare(AttentionShape shape);
  Status Prepare(LatentShape shape);

  Matrix<Bf16> Queries(const Operations& ops) const { return {in_, ops.rows(), in_columns_}; }
  Matrix<Bf16> Results(const Operations& ops) const { return {out_, ops.rows(), out_columns_}; }

  template <typename T>
  StatusOr<T*> Upload(const std::vector<T>& values);
  Status AllocateRows(int in_columns, int out_columns);
  StatusOr<const Weight*> RandomWeight(const WeightSpec& spec);
  Status Compile(ForwardPass forward);
  std::vector<Bf16> SyntheticRows(RowGroups groups, KvFormat format) const;
  std::vector<Bf16> SyntheticKv(const KvLayout& layout) const;

  Backend& backend_;
  const std::vector<int> boundaries_;
  ProgramSpec spec_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<Weight>> weights_;
  Bf16* in_ = nullptr;
  Bf16* out_ = nullptr;
  int in_columns_ = 0;
  int out_columns_ = 0;
  std::unique_ptr<Program> program_;
};

}  // namespace reprise
