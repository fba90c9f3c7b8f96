#include "worker/model/layers/residual_stream.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/ceil_div.h"

namespace reprise {
namespace {

// Up to here, one transfer of a few hundred KiB is quicker than two smaller ones.
constexpr int kFewRows = 32;

}  // namespace

int ResidualStream::InboxRows(int max_rows, int slices, int ranks) {
  return ranks == 1 ? 0 : slices * std::max(kFewRows, CeilDiv(max_rows, ranks));
}

void ResidualStream::Start(const RmsNorm& norm) {
  const auto [table, first_token, token_log, scale] = embedding_;
  if (communicator_ == nullptr) {
    ops_.Embed(*table, first_token, token_log, residual_);
    if (scale) ops_.Scale(residual_, *scale);
    ops_.Normalize(residual_, norm, normed_);
    return;
  }
  // One rank has a token's row and the others give zeros, so the sum is that row. It is added to a
  // residual of zeros, which is what a table that starts beyond every token gives.
  ops_.Embed(*table, std::numeric_limits<TokenId>::max(), token_log, residual_);
  ops_.Embed(*table, first_token, token_log, normed_);
  if (scale) ops_.Scale(normed_, *scale);
  Add({normed_}, norm);
}

void ResidualStream::Restart(const Weight& weight, Matrix<Bf16> more, const RmsNorm& norm) {
  ops_.Multiply(normed_, weight, residual_);
  ops_.AddAndNormalize({more}, residual_, norm, normed_);
}

void ResidualStream::Add(Parts own, const RmsNorm& norm, const RmsNorm* sum_norm,
                         std::optional<float> scale) {
  Parts all = own.count > 0 ? Collect(own) : std::exchange(branches_, {.count = 0});
  const Matrix<Bf16> residual = OwnBlock(residual_);
  const Matrix<Bf16> normed = OwnBlock(normed_);
  if (sum_norm != nullptr) {
    ops_.AddParts(all, normed);
    ops_.Normalize(normed, *sum_norm, all.first);
    all = {all.first};
  }
  all.disposable = true;
  all.made_from = own.made_from;
  ops_.AddAndNormalize(all, residual, scale ? RmsNorm() : norm, normed);
  if (scale) {
    ops_.Scale(residual, *scale);
    ops_.Normalize(residual, norm, normed);
  }
  if (IsSpread()) ShareBlocks(normed_);
}

void ResidualStream::AddBranch(Parts own, const RmsNorm& norm, Bf16* room) {
  const Parts all = Collect(own);
  branches_.first = {room, all.first.rows, all.first.columns};
  const Matrix<Bf16> sum = branches_[branches_.count + 1];
  ops_.AddParts(all, sum);
  ops_.Normalize(sum, norm, branches_[branches_.count++]);
}

Parts ResidualStream::Collect(Parts own) {
  if (communicator_ == nullptr) return own;
  const int columns = residual_.columns;
  const Parts all = {
      {inbox_, OwnBlock(residual_).rows, columns}, own.count * communicator_->ranks(), own.bias};
  if (!IsSpread()) {
    const Matrix<Bf16> stacked = {own.first.data, own.count * residual_.rows, columns};
    ops_.Exchange(*communicator_, AllGather(stacked, inbox_));
    return all;
  }
  const int64_t block_bytes = all.first.size() * int64_t{sizeof(Bf16)};
  for (int part = 0; part < own.count; ++part) {
    ops_.Exchange(*communicator_, {.bytes = block_bytes,
                                   .send = reinterpret_cast<const std::byte*>(own[part].data),
                                   .send_stride = block_bytes,
                                   .receive = reinterpret_cast<std::byte*>(all[part].data),
                                   .receive_stride = own.count * block_bytes});
  }
  return all;
}

Matrix<Bf16> ResidualStream::WholeResidual() {
  if (IsSpread()) ShareBlocks(residual_);
  return residual_;
}

void ResidualStream::KeepOutputRows() {
  normed_.rows = ops_.outputs();
  ops_.GatherOutputs(WholeResidual(), normed_);
  residual_.rows = normed_.rows;
  std::swap(residual_, normed_);
}

bool ResidualStream::IsSpread() const {
  return communicator_ != nullptr && residual_.rows > kFewRows;
}

Matrix<Bf16> ResidualStream::OwnBlock(Matrix<Bf16> matrix) const {
  if (!IsSpread()) return matrix;
  const int rows = CeilDiv(matrix.rows, communicator_->ranks());
  return {matrix.Row(communicator_->rank() * rows), rows, matrix.columns};
}

void ResidualStream::ShareBlocks(Matrix<Bf16> matrix) {
  ops_.Exchange(*communicator_, AllGather(OwnBlock(matrix), matrix.data));
}

}  // namespace reprise
