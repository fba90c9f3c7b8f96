#include "worker/model/weights/stacked_experts.h"

#include <fmt/ranges.h>

#include "common/base/ceil_div.h"
#include "worker/model/decoder_tensors.h"

namespace reprise {
namespace {

// `parts` are the matrices that the stack holds, in its order.
Status Unstack(const std::string& name, const std::vector<TensorInfo>& parts, int experts,
               Safetensors& files) {
  if (!files.tensors().contains(name)) return OkStatus();
  const int matrices = static_cast<int>(parts.size()) / experts;
  const auto cut = [&](std::string_view suffix, int rows, int columns) -> Status {
    const std::string stack_name = name + std::string(suffix);
    const StoredTensor& stack = files.tensors().at(stack_name);
    if (const std::vector<int64_t> shape = {experts, matrices * rows, columns};
        stack.shape != shape) {
      return InvalidArgument("{} has the shape {}, and config.json implies {}", stack_name,
                             stack.shape, shape);
    }
    StoredTensor piece = stack;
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

}  // namespace

Status UnstackExperts(const ModelConfig& config, Safetensors& files) {
  for (int layer = 0; layer < config.layers_with_mtp(); ++layer) {
    if (!config.HasExperts(layer)) continue;
    std::vector<TensorInfo> gate_and_up;
    std::vector<TensorInfo> down;
    for (const FfnTensors& expert : TensorsOfLayer(config, layer).experts) {
      gate_and_up.insert(gate_and_up.end(), {expert.gate, expert.up});
      down.push_back(expert.down);
    }
    const std::string module = LayerPrefix(layer) + "mlp.experts.";
    RETURN_IF_ERROR(Unstack(module + "gate_up_proj", gate_and_up, config.experts.count, files));
    RETURN_IF_ERROR(Unstack(module + "down_proj", down, config.experts.count, files));
  }
  return OkStatus();
}

}  // namespace reprise
