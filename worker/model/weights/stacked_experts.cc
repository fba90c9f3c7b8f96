#include "worker/model/weights/stacked_experts.h"

#include <fmt/ranges.h>

#include "common/base/ceil_div.h"

namespace reprise {
namespace {

// How one expert's matrices lie in a stacked tensor.
struct StackedForm {
  std::vector<int64_t> of_expert;  // The stack's shape, after its first dimension.
  StoredTensor piece;              // The shape and the steps of each matrix.
  int64_t next_piece = 0;          // In elements.
};

// Lists the pieces of the tensor whose name is the stack's and `suffix`, if there is one.
Status CutStack(const TensorStack& stack, std::string_view suffix, StackedForm form,
                Safetensors& files) {
  const std::string name = stack.name + std::string(suffix);
  const auto found = files.tensors().find(name);
  if (found == files.tensors().end()) return OkStatus();
  const StoredTensor& whole = found->second;
  int64_t elements = 1;
  for (const int64_t size : form.of_expert) elements *= size;
  form.of_expert.insert(form.of_expert.begin(), stack.count);
  if (whole.shape != form.of_expert) {
    return InvalidArgument("{} has the shape {}, and config.json implies {}", name, whole.shape,
                           form.of_expert);
  }
  const int64_t expert_bytes = whole.bytes / stack.count;
  const int64_t matrices = std::ssize(stack.matrices) / stack.count;
  StoredTensor& piece = form.piece;
  piece.dtype = whole.dtype;
  piece.file = whole.file;
  Safetensors::Tensors pieces;
  for (int64_t index = 0; const TensorInfo& part : stack.matrices) {
    const int64_t start = index % matrices * form.next_piece * (expert_bytes / elements);
    piece.offset = whole.offset + index++ / matrices * expert_bytes + start;
    piece.bytes = expert_bytes - start;
    pieces.emplace(part.name + std::string(suffix), piece);
  }
  files.Replace(name, std::move(pieces));
  return OkStatus();
}

Status CutInTurn(const TensorStack& stack, int64_t matrices, Safetensors& files) {
  const auto form = [matrices](int64_t rows, int64_t columns) {
    return StackedForm{{matrices * rows, columns}, {.shape = {rows, columns}}, rows * columns};
  };
  const TensorInfo& first = stack.matrices.front();
  if (!files.tensors().contains(stack.name)) return OkStatus();
  if (files.tensors().contains(stack.name + "_scale_inv") && matrices > 1 &&
      first.rows % kFp8Block != 0) {
    return Unimplemented("a block of the scales of {} covers rows of both the gate and \"up\"",
                         stack.name);
  }
  RETURN_IF_ERROR(CutStack(stack, "", form(first.rows, first.columns), files));
  return CutStack(stack, "_scale_inv",
                  form(CeilDiv(first.rows, kFp8Block), CeilDiv(first.columns, kFp8Block)), files);
}

Status CutInterleaved(const TensorStack& stack, int64_t matrices, Safetensors& files) {
  const int64_t rows = stack.matrices.front().rows;
  const int64_t columns = stack.matrices.front().columns;
  if (stack.matrices.front().kind == TensorKind::kBias) {
    return CutStack(
        stack, "", {{matrices * columns}, {.shape = {columns}, .column_step = matrices}, 1}, files);
  }
  const int64_t outputs = matrices * rows;
  const StoredTensor transposed{
      .shape = {rows, columns}, .row_step = matrices, .column_step = outputs};
  RETURN_IF_ERROR(CutStack(stack, "", {{columns, outputs}, transposed, 1}, files));
  const auto of_width = [&](std::vector<int64_t> of_expert, int64_t width) {
    return StackedForm{
        std::move(of_expert), {.shape = {rows, width}, .row_step = matrices * width}, width};
  };
  const int64_t blocks = (columns + kMxfp4Block - 1) / kMxfp4Block;
  constexpr int64_t kBlockBytes = kMxfp4Block / 2;
  RETURN_IF_ERROR(CutStack(stack, "_blocks",
                           of_width({outputs, blocks, kBlockBytes}, blocks * kBlockBytes), files));
  return CutStack(stack, "_scales", of_width({outputs, blocks}, blocks), files);
}

}  // namespace

Status Unstack(const TensorStack& stack, Safetensors& files) {
  const int64_t matrices = std::ssize(stack.matrices) / stack.count;
  return stack.order == StackOrder::kInTurn ? CutInTurn(stack, matrices, files)
                                            : CutInterleaved(stack, matrices, files);
}

}  // namespace reprise
