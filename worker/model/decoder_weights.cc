#include "worker/model/decoder_weights.h"

#include <algorithm>
#include <thread>

#include "worker/model/parallel.h"
#include "worker/model/tensor_source.h"

namespace reprise {
namespace {

// Enough to keep a fast disk busy.
constexpr unsigned kMostLoadingThreads = 8;

TensorWindow RowsOf(const TensorInfo& tensor, Range rows) {
  return {tensor, rows, {0, tensor.columns}};
}

TensorWindow ColumnsOf(const TensorInfo& tensor, Range columns) {
  return {tensor, {0, tensor.rows}, columns};
}

int64_t MatrixBytes(const ModelConfig& config, const Shard& shard) {
  const AttentionShape attention = shard.attention(config.head_dim);
  const int64_t of_layer =
      attention.qkv_columns() + attention.heads * attention.head_dim + 3 * shard.ffn.size();
  const int64_t of_vocabulary = (config.tied_head ? 1 : 2) * shard.vocabulary.size();
  return (config.layers * of_layer + of_vocabulary) * config.hidden_size * int64_t{sizeof(Bf16)};
}

// Makes weights one by one, and then fills them all in parallel.
class WeightLoader {
 public:
  WeightLoader(Backend& backend, const TensorSource& source) : backend_(backend), source_(source) {}

  // Gains or biases, end to end. Filled at once.
  StatusOr<Buffer> Vector(std::initializer_list<TensorWindow> windows) {
    std::vector<Bf16> values;
    for (const TensorWindow& window : windows) {
      ASSIGN_OR_RETURN(const std::vector<Bf16> part, source_.Read(window));
      values.insert(values.end(), part.begin(), part.end());
    }
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    ASSIGN_OR_RETURN(Buffer buffer, backend_.Allocate(std::ssize(bytes)));
    RETURN_IF_ERROR(backend_.CopyToDevice(bytes, buffer.get()));
    return buffer;
  }

  StatusOr<Buffer> Gain(const TensorInfo& tensor) { return Vector({RowsOf(tensor, {0, 1})}); }

  // Equally wide windows, one below another, and then `zero_rows` rows of zeros.
  StatusOr<std::unique_ptr<Weight>> Stack(WeightSpec spec,
                                          std::initializer_list<TensorWindow> windows,
                                          int zero_rows = 0) {
    spec.inputs = windows.begin()->columns.size();
    spec.outputs = zero_rows;
    for (const TensorWindow& window : windows) spec.outputs += window.rows.size();
    StatusOr<std::unique_ptr<Weight>> weight = backend_.MakeWeight(spec);
    if (!weight.ok()) return WithContext(weight.status(), windows.begin()->tensor.name);

    int row = 0;
    for (const TensorWindow& window : windows) {
      if (window.rows.size() > 0 && spec.inputs > 0) fills_.push_back({window, weight->get(), row});
      row += window.rows.size();
    }
    if (zero_rows > 0) {
      RETURN_IF_ERROR((*weight)->Write(row, std::vector<Bf16>(int64_t{zero_rows} * spec.inputs)));
    }
    return weight;
  }

  StatusOr<std::unique_ptr<Weight>> Vocabulary(const TensorInfo& tensor, Range ids) {
    const Range stored = {std::min(ids.begin, tensor.rows), std::min(ids.end, tensor.rows)};
    return Stack({WeightUse::kVocabulary}, {RowsOf(tensor, stored)}, ids.size() - stored.size());
  }

  Status FillAll() const {
    const auto threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostLoadingThreads);
    return RunInParallel(std::ssize(fills_), static_cast<int>(threads), [this](int index) {
      const Fill& fill = fills_[index];
      return source_.Fill(fill.window, *fill.weight, fill.first_row);
    });
  }

 private:
  struct Fill {
    TensorWindow window;
    Weight* weight;
    int first_row;
  };

  Backend& backend_;
  const TensorSource& source_;
  std::vector<Fill> fills_;
};

Status LoadAttention(WeightLoader& loader, const ModelConfig& config, const Shard& shard,
                     const LayerTensors& tensors, LayerWeights& layer) {
  const Range queries = shard.heads.Scaled(config.head_dim);
  const Range keys = shard.kv_heads.Scaled(config.head_dim);
  ASSIGN_OR_RETURN(layer.attention_norm, loader.Gain(tensors.attention_norm));
  ASSIGN_OR_RETURN(layer.output, loader.Stack({.use = WeightUse::kSliced,
                                               .slice_ends = shard.attention_slice_ends},
                                              {ColumnsOf(tensors.output, queries)}));
  if (queries.size() == 0) return OkStatus();
  ASSIGN_OR_RETURN(layer.qkv, loader.Stack({WeightUse::kPlain}, {RowsOf(tensors.query, queries),
                                                                 RowsOf(tensors.key, keys),
                                                                 RowsOf(tensors.value, keys)}));
  if (config.qkv_bias) {
    ASSIGN_OR_RETURN(layer.qkv_bias, loader.Vector({ColumnsOf(tensors.query_bias, queries),
                                                    ColumnsOf(tensors.key_bias, keys),
                                                    ColumnsOf(tensors.value_bias, keys)}));
  }
  if (config.qk_norm) {
    ASSIGN_OR_RETURN(layer.query_norm, loader.Gain(tensors.query_norm));
    ASSIGN_OR_RETURN(layer.key_norm, loader.Gain(tensors.key_norm));
  }
  return OkStatus();
}

Status LoadFfn(WeightLoader& loader, const Shard& shard, const LayerTensors& tensors,
               LayerWeights& layer) {
  ASSIGN_OR_RETURN(layer.ffn_norm, loader.Gain(tensors.ffn_norm));
  ASSIGN_OR_RETURN(layer.down,
                   loader.Stack({.use = WeightUse::kSliced, .slice_ends = shard.ffn_slice_ends},
                                {ColumnsOf(tensors.down, shard.ffn)}));
  if (shard.ffn.size() == 0) return OkStatus();
  ASSIGN_OR_RETURN(layer.gate_and_up,
                   loader.Stack({WeightUse::kGated},
                                {RowsOf(tensors.gate, shard.ffn), RowsOf(tensors.up, shard.ffn)}));
  return OkStatus();
}

}  // namespace

StatusOr<DecoderWeights> LoadDecoderWeights(Backend& backend, const Checkpoint& checkpoint,
                                            const Shard& shard) {
  const ModelConfig& config = checkpoint.config();
  ASSIGN_OR_RETURN(const int64_t free_bytes, backend.FreeBytes());
  if (const int64_t bytes = MatrixBytes(config, shard); bytes > free_bytes) {
    return ResourceExhausted("the weights need {} MiB on {}, which has {} MiB free", bytes >> 20,
                             backend.description(), free_bytes >> 20);
  }

  WeightLoader loader(backend, checkpoint.tensors());
  DecoderWeights weights{.config = config, .shard = shard};
  // The largest come first, so that the threads finish together.
  ASSIGN_OR_RETURN(weights.embedding, loader.Vocabulary(EmbeddingTensor(config), shard.vocabulary));
  if (!config.tied_head) {
    ASSIGN_OR_RETURN(weights.untied_head, loader.Vocabulary(HeadTensor(config), shard.vocabulary));
  }
  for (int index = 0; index < config.layers; ++index) {
    const LayerTensors tensors = TensorsOfLayer(config, index);
    LayerWeights& layer = weights.layers.emplace_back();
    RETURN_IF_ERROR(LoadAttention(loader, config, shard, tensors, layer));
    RETURN_IF_ERROR(LoadFfn(loader, shard, tensors, layer));
  }
  ASSIGN_OR_RETURN(weights.final_norm, loader.Gain(FinalNormTensor(config)));
  RETURN_IF_ERROR(loader.FillAll());
  return weights;
}

}  // namespace reprise
