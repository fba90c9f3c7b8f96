#include "worker/model/weights/stacked_experts.h"

#include <fmt/ranges.h>

#include "common/base/ceil_div.h"

namespace reprise {

Status Unstack(const TensorStack& stack, Safetensors& files) {
  const std::string& name = stack.name;
  const std::vector<TensorInfo>& parts = stack.matrices;
  const int experts = stack.count;
  if (!files.tensors().contains(name)) return OkStatus();
  const int matrices = static_cast<int>(parts.size()) / experts;
  const auto cut = [&](std::string_view suffix, int rows, int columns) -> Status {
    const std::string stack_name = name + std::string(suffix);
    const StoredTensor& whole = files.tensors().at(stack_name);
    if (const std::vector<int64_t> shape = {experts, matrices * rows, columns};
        whole.shape != shape) {
      return InvalidArgument("{} has the shape {}, and config.json implies {}", stack_name,
                             whole.shape, shape);
    }
    StoredTensor piece = whole;
    piece.shape = {rows, columns};
    piece.bytes /= std::ssize(parts);
    Safetensors::Tensors pieces;
    for (const TensorInfo& part : parts) {
      pieces.emplace(part.name + std::string(suffix), piece);
      piece.offset += piece.bytes;
    }
    files.Replace(stack_name, std::move(pieces));
    return OkStatus();
  };

  const int rows = parts.front().rows;
  const int columns = parts.front().columns;
  RETURN_IF_ERROR(cut("", rows, columns));
  if (!files.tensors().contains(name + "_scale_inv")) return OkStatus();
  if (matrices > 1 && rows % kFp8Block != 0) {
    return Unimplemented("a block of the scales of {} covers rows of both the gate and \"up\"",
                         name);
  }
  return cut("_scale_inv", CeilDiv(rows, kFp8Block), CeilDiv(columns, kFp8Block));
}

}  // namespace reprise
