// The residual stream of one step, and the only place where ranks add what they have computed.
#pragma once

#include <optional>

#include "kernels/contract/operations.h"

namespace reprise {

// A rank's rows of the embedding.
struct Embedding {
  const Weight* table = nullptr;
  TokenId first_token = 0;
  TokenId* token_log = nullptr;  // As Operations::Embed has it.
  std::optional<float> scale;
};

// Each rank has computed some slices' parts of a sum, for every row. There are two ways to add
// them, and the same parts are added in the same order in both:
//
//   Few rows, where latency counts. Every rank gets all parts and does all rows.
//   Many rows, where bytes count. A rank gets all parts of its own block of rows and does those,
//   and then the ranks share the normalised rows. The residual itself stays spread over them.
class ResidualStream {
 public:
  // The rows that each matrix and the parts need room for, in steps of up to `max_rows`.
  static int PaddedRows(int max_rows, int ranks) {
    return ranks == 1 ? max_rows : max_rows + ranks;
  }
  // The rows that `inbox` needs room for.
  static int InboxRows(int max_rows, int slices, int ranks);

  // `communicator` is null for a model on one rank.
  ResidualStream(Operations& operations, Communicator* communicator, const Embedding& embedding,
                 Matrix<Bf16> residual, Bf16* normed, Bf16* inbox)
      : ops_(operations),
        communicator_(communicator),
        embedding_(embedding),
        residual_(residual),
        normed_{normed, residual.rows, residual.columns},
        inbox_(inbox) {}

  // The input of the next layer or sublayer. Whole on every rank.
  Matrix<Bf16> normed() const { return normed_; }

  // Starts from the rows' embeddings.
  void Start(const RmsNorm& norm);

  // Starts afresh from `weight` times normed(), plus `more`. Every rank has the whole of both.
  void Restart(const Weight& weight, Matrix<Bf16> more, const RmsNorm& norm);

  // The residual itself, which this makes whole on every rank.
  Matrix<Bf16> WholeResidual();
  // Puts `x`, which is whole, in its place, and leaves normed() as it is.
  void Replace(Matrix<Bf16> x) { ops_.CopyColumns(x, 0, x.columns, residual_, 0); }

  // Adds the parts of all ranks, in the order of the ranks, and normalises. With `sum_norm`, their
  // sum is normalised before it joins the residual, and with `scale` the residual is then scaled.
  // Overwrites `own` and what it was made from. If it has no parts, the branches since the last
  // call take their place.
  void Add(Parts own, const RmsNorm& norm, const RmsNorm* sum_norm = nullptr,
           std::optional<float> scale = std::nullopt);

  // Adds the parts of all ranks, normalises their sum and keeps it for Add. `room` is the same for
  // all branches of one Add, and holds one more matrix than there are branches.
  void AddBranch(Parts own, const RmsNorm& norm, Bf16* room);

  // From here on there is a row for each of the step's outputs. Discards normed().
  void KeepOutputRows();

 private:
  // All ranks' parts, for the rows of OwnBlock.
  Parts Collect(Parts own);
  bool IsSpread() const;
  // This rank's rows, which are all of them unless the residual is spread. Those past the last real
  // row hold anything.
  Matrix<Bf16> OwnBlock(Matrix<Bf16> matrix) const;
  void ShareBlocks(Matrix<Bf16> matrix);

  Operations& ops_;
  Communicator* const communicator_;
  const Embedding embedding_;
  Matrix<Bf16> residual_;
  Matrix<Bf16> normed_;
  Bf16* const inbox_;
  Parts branches_ = {.count = 0};
};

// Gives every rank each rank's `own`, one after another from `all` on.
template <typename T>
Transfer AllGather(Matrix<T> own, T* all) {
  const int64_t bytes = own.size() * int64_t{sizeof(T)};
  return {.bytes = bytes,
          .send = reinterpret_cast<const std::byte*>(own.data),
          .receive = reinterpret_cast<std::byte*>(all),
          .receive_stride = bytes};
}

}  // namespace reprise
