#pragma once

#include <span>
#include <vector>

#include "kernels/contract/operations.h"
#include "kernels/host/paged_rows.h"

namespace reprise {

// A row of the running step.
struct StepRow {
  TokenId token = 0;
  int position = 0;
  const int32_t* pages = nullptr;  // Its sequence's first page table.
};

// The part of a host backend's operations that needs no speed: it knows the running step's rows and
// outputs, and keeps its picks. Row counts are never rounded up.
class HostOperations : public Operations {
 public:
  explicit HostOperations(const ProgramSpec& spec);

  const ProgramSpec& spec() const { return spec_; }

  // Makes `plan` the running step. It has passed CheckPlan, and outlives the step's operations.
  void Begin(const StepPlan& plan);
  // Those of the running step. They outlive its sampling.
  void SetMasks(std::span<const uint32_t> masks) { masks_ = masks; }
  // Of the step last begun.
  const std::vector<Pick>& picks() const { return picks_; }
  // As ProgramSpec::pick_log says.
  void LogPicks(TokenId* token_log) const;

  int rows() const final { return static_cast<int>(rows_.size()); }
  int outputs() const final { return static_cast<int>(picks_.size()); }
  void Embed(const Weight& table, TokenId first_token, TokenId* token_log, Matrix<Bf16> out) final;
  void Scale(Matrix<Bf16> x, float factor) final;
  void AddParts(Parts parts, Matrix<Bf16> out) final;
  void CopyColumns(Matrix<Bf16> x, int first, int count, Matrix<Bf16> out, int out_first) final;
  void CapLogits(Matrix<float> logits, float cap) final;
  void SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) final;
  void Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) final;
  void StoreLatent(Matrix<Bf16> x, const LatentTransform& transform, Matrix<Bf16> query,
                   Bf16* latent_cache, Bf16* index_cache) final;
  void RotateLatentQueries(Matrix<Bf16> queries, const float* rotary_table) final;
  void GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) final;
  void RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) final;
  void KeepStates(Matrix<Bf16> x, Bf16* states) final;
  void ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, Parts x) final;
  void Exchange(Communicator& communicator, const Transfer& transfer) final;
  void JoinColumns(Matrix<float> first, Matrix<float> out) final;

 protected:
  const StepPlan& plan() const { return *plan_; }
  const StepRow& step_row(int row) const { return rows_[row]; }
  Pick& pick(int output) { return picks_[output]; }

  // Whether an adapter may apply to some row of a product with `weight`.
  bool Adapts(const Weight& weight) const {
    return !adapters_.empty() && weight.spec().adapted.count > 0;
  }
  // If so, what applies to a block of it in a row of x.
  BlockFactors FactorsFor(const Weight& weight, int block, int row) const {
    return FactorsOf(spec_.adapters, adapters_[row], weight.spec().adapted.first + block);
  }

  // How far that page table lies past a sequence's first.
  int TableStart(int table) const { return table * table_stride_; }

  // `position` is one of the sequence of `row`.
  PageSlot Locate(const StepRow& row, int position, int table = 0) const {
    return {row.pages[TableStart(table) + position / spec_.page_tokens],
            position % spec_.page_tokens};
  }

  // The same as one index, for whatever is laid out as [pages][page_tokens].
  int64_t SlotOf(const StepRow& row, int position) const;

  // The pages of the latent cache, and of the index cache.
  PagedRows LatentRows() const;
  PagedRows IndexRows() const;

  // The positions that AttendLatent reads for a row.
  std::span<const int32_t> Selected(Matrix<int32_t> selection, int row) const;

  // The tokens of an output's sequence, up to and including the output's own row.
  std::vector<TokenId> History(int output, const TokenId* token_log) const;
  std::span<const LogitBias> Biases(int output) const;
  const uint32_t* Mask(int output) const;  // Null if it has none.

 private:
  // The row that holds a position's state, among those of KeepStates.
  int64_t StateOf(const StepRow& row, int position) const;

  const ProgramSpec spec_;
  std::vector<int32_t> all_keys_;  // Every row's selection starts so, if none is made.
  const StepPlan* plan_ = nullptr;
  int table_stride_ = 0;
  std::vector<StepRow> rows_;
  std::vector<int32_t> output_rows_;
  std::vector<int32_t> adapters_;  // For each row of a product. Empty if the step has none.
  std::span<const uint32_t> masks_;
  std::vector<Pick> picks_;
};

}  // namespace reprise
