#include "worker/model/decoder_pass.h"

#include <utility>

namespace reprise {
namespace {

class DecoderPass {
 public:
  DecoderPass(const DecoderWeights& weights, const DecoderMemory& memory, Operations& operations)
      : weights_(weights),
        memory_(memory),
        ops_(operations),
        shape_(weights.attention()),
        residual_{memory.residual, ops_.rows(), weights.config.hidden_size},
        normed_{memory.normed, ops_.rows(), weights.config.hidden_size},
        qkv_{memory.qkv, ops_.rows(), shape_.qkv_columns()},
        attended_{memory.attended, ops_.rows(), shape_.heads * shape_.head_dim} {}

  void Run() {
    const std::vector<LayerWeights>& layers = weights_.layers;
    const int last = static_cast<int>(layers.size()) - 1;
    ops_.Embed(*weights_.embedding, 0, memory_.token_log, residual_);
    ops_.Normalize(residual_, Norm(layers[0].attention_norm), normed_);
    for (int layer = 0; layer < last; ++layer) {
      StoreKv(layer);
      Attend(layer);
      FinishLayer(layers[layer], layers[layer + 1].attention_norm);
    }
    // All that the last layer leaves for later steps is its KV. The rest serves outputs alone.
    StoreKv(last);
    if (ops_.outputs() == 0) return;
    Attend(last);
    KeepOutputRows();
    FinishLayer(layers[last], weights_.final_norm);
    PickTokens();
  }

 private:
  RmsNorm Norm(const Buffer& gain) const {
    return {DataOf<Bf16>(gain), weights_.config.norm_epsilon};
  }

  void StoreKv(int index) {
    const LayerWeights& layer = weights_.layers[index];
    ops_.Multiply(normed_, *layer.qkv, qkv_);
    ops_.RotateAndStore(qkv_,
                        {.bias = DataOf<Bf16>(layer.qkv_bias),
                         .query_norm = Norm(layer.query_norm),
                         .key_norm = Norm(layer.key_norm),
                         .rotary_table = memory_.rotary_table},
                        memory_.LayerCache(index));
  }

  void Attend(int index) { ops_.Attend(qkv_, memory_.LayerCache(index), attended_); }

  // The rows move into the two matrices that attention has finished with.
  void KeepOutputRows() {
    const Matrix<Bf16> attended = {qkv_.data, ops_.outputs(), attended_.columns};
    ops_.GatherOutputs(std::exchange(attended_, attended), attended);
    const Matrix<Bf16> residual = {normed_.data, ops_.outputs(), residual_.columns};
    ops_.GatherOutputs(residual_, residual);
    normed_ = {residual_.data, residual.rows, residual.columns};
    residual_ = residual;
  }

  // From attention's result to the input of whatever follows, normalised with `next_gain`.
  void FinishLayer(const LayerWeights& layer, const Buffer& next_gain) {
    AddToResidual(attended_, *layer.output, layer.ffn_norm);
    const Matrix<Bf16> gated = {memory_.gated, normed_.rows, weights_.shard.ffn.size()};
    ops_.MultiplyGated(normed_, *layer.gate_and_up, memory_.scratch, gated);
    AddToResidual(gated, *layer.down, next_gain);
  }

  void AddToResidual(Matrix<Bf16> x, const Weight& weight, const Buffer& next_gain) {
    const Parts parts = ops_.MultiplySliced(x, weight, /*may_add=*/true, memory_.parts);
    ops_.AddAndNormalize(parts, residual_, Norm(next_gain), normed_);
  }

  void PickTokens() {
    const Matrix<float> logits = {memory_.logits, normed_.rows, weights_.shard.vocabulary.size()};
    ops_.MultiplyLogits(normed_, weights_.head(), logits);
    ops_.Sample(logits, memory_.token_log);
  }

  const DecoderWeights& weights_;
  const DecoderMemory& memory_;
  Operations& ops_;
  const AttentionShape shape_;
  Matrix<Bf16> residual_;
  Matrix<Bf16> normed_;
  const Matrix<Bf16> qkv_;
  Matrix<Bf16> attended_;
};

}  // namespace

void RunDecoder(const DecoderWeights& weights, const DecoderMemory& memory,
                Operations& operations) {
  DecoderPass(weights, memory, operations).Run();
}

}  // namespace reprise
