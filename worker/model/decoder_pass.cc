#include "worker/model/decoder_pass.h"

#include "worker/model/residual_stream.h"

namespace reprise {
namespace {

class DecoderPass {
 public:
  DecoderPass(const DecoderWeights& weights, const DecoderMemory& memory,
              Communicator* communicator, Operations& operations)
      : weights_(weights),
        memory_(memory),
        communicator_(communicator),
        ops_(operations),
        heads_(weights.shard.heads.size()),
        latent_(weights, memory.latent, memory.rotary_table, operations),
        stream_(ops_, communicator, {memory.residual, ops_.rows(), weights.config.hidden_size},
                memory.normed, memory.inbox),
        qkv_{memory.qkv, ops_.rows(), weights.attention().qkv_columns()},
        attended_{memory.attended, ops_.rows(), heads_ * weights.config.head_dim} {}

  void Run() {
    const std::vector<LayerWeights>& layers = weights_.layers;
    const int last = weights_.config.layers - 1;
    Embed(layers[0].attention_norm);
    for (int layer = 0; layer < last; ++layer) {
      StoreKv(layer);
      Attend(layer);
      FinishLayer(layers[layer], layers[layer + 1].attention_norm);
    }
    StoreKv(last);
    if (weights_.config.mtp) return FinishWithMtp(last);
    // All that the last layer leaves for later steps is its KV. The rest serves outputs alone.
    if (ops_.outputs() == 0) return;
    Attend(last);
    KeepOutputRows();
    FinishLayer(layers[last], weights_.final_norm);
    PickTokens(stream_.normed());
  }

  void RunMtp() {
    const int layer = weights_.config.layers;
    ops_.RecallStates(stream_.normed(), memory_.mtp.states, previous_states());
    StoreMtpKv();
    Attend(layer);
    FinishLayer(weights_.layers[layer], weights_.mtp.final_norm);
    ops_.KeepStates(stream_.normed(), memory_.mtp.states);
    if (ops_.outputs() == 0) return;
    ops_.GatherOutputs(stream_.normed(), output_states());
    PickTokens(output_states());
  }

 private:
  bool alone() const { return communicator_ == nullptr; }

  Matrix<Bf16> previous_states() const {
    return {memory_.mtp.previous, ops_.rows(), weights_.config.hidden_size};
  }
  Matrix<Bf16> output_states() const {
    return {memory_.mtp.output_states, ops_.outputs(), weights_.config.hidden_size};
  }

  RmsNorm Norm(const Buffer& gain) const {
    return {DataOf<Bf16>(gain), weights_.config.norm_epsilon};
  }

  void Embed(const Buffer& gain) {
    stream_.Start(*weights_.embedding, weights_.shard.vocabulary.begin, memory_.token_log,
                  Norm(gain));
  }

  // The MTP layer needs every row's state, so the last layer runs in full.
  void FinishWithMtp(int last) {
    Attend(last);
    FinishLayer(weights_.layers[last], weights_.final_norm);
    ops_.RecallStates(stream_.normed(), memory_.mtp.states, previous_states());
    ops_.KeepStates(stream_.normed(), memory_.mtp.states);
    if (ops_.outputs() > 0) ops_.GatherOutputs(stream_.normed(), output_states());
    StoreMtpKv();  // Before the picks replace those that Embed may refer to.
    if (ops_.outputs() > 0) PickTokens(output_states());
  }

  // Starts the stream again from the tokens and previous_states(), which it overwrites.
  void StoreMtpKv() {
    const MtpWeights& mtp = weights_.mtp;
    const int layer = weights_.config.layers;
    ops_.Normalize(previous_states(), Norm(mtp.state_norm), stream_.normed());
    ops_.Multiply(stream_.normed(), *mtp.from_state, previous_states());
    Embed(mtp.embedding_norm);
    stream_.Restart(*mtp.from_embedding, previous_states(),
                    Norm(weights_.layers[layer].attention_norm));
    StoreKv(layer);
  }

  void StoreKv(int index) {
    if (heads_ == 0) return;
    if (weights_.config.latent) return latent_.Store(index, stream_.normed());
    const LayerWeights& layer = weights_.layers[index];
    ops_.Multiply(stream_.normed(), *layer.qkv, qkv_);
    ops_.RotateAndStore(qkv_,
                        {.bias = DataOf<Bf16>(layer.qkv_bias),
                         .query_norm = Norm(layer.query_norm),
                         .key_norm = Norm(layer.key_norm),
                         .rotary_table = memory_.rotary_table},
                        memory_.LayerCache(index));
  }

  void Attend(int index) {
    if (heads_ == 0) return;
    if (weights_.config.latent) return latent_.Attend(index, stream_.normed(), attended_);
    ops_.Attend(qkv_, memory_.LayerCache(index), attended_);
  }

  void KeepOutputRows() {
    // Attention has finished with `qkv_`, so they go there.
    const Matrix<Bf16> kept = {qkv_.data, ops_.outputs(), attended_.columns};
    if (heads_ > 0) ops_.GatherOutputs(attended_, kept);
    attended_ = kept;
    stream_.KeepOutputRows();
  }

  // From attention's result to the input of whatever follows, normalised with `next_gain`.
  void FinishLayer(const LayerWeights& layer, const Buffer& next_gain) {
    stream_.Add(ops_.MultiplySliced(attended_, *layer.output, alone(), memory_.parts),
                Norm(layer.ffn_norm));
    const Matrix<Bf16> x = stream_.normed();
    stream_.Add(layer.router ? MixExperts(layer, x) : FeedForward(layer.ffn, x, alone()),
                Norm(next_gain));
  }

  Parts FeedForward(const FfnWeights& ffn, Matrix<Bf16> x, bool may_add) {
    const Matrix<Bf16> gated = {memory_.gated, x.rows, ffn.down->spec().inputs};
    if (gated.columns > 0) ops_.MultiplyGated(x, *ffn.gate_and_up, memory_.scratch, gated);
    return ops_.MultiplySliced(gated, *ffn.down, may_add, memory_.parts);
  }

  // Every rank routes for itself, from the same bits, so all make the same choices.
  Parts MixExperts(const LayerWeights& layer, Matrix<Bf16> x) {
    const ExpertConfig& config = weights_.config.experts;
    const Matrix<float> logits = {memory_.router_logits, x.rows, config.count};
    const Matrix<ExpertChoice> choices = {memory_.choices, x.rows, config.chosen};
    ops_.MultiplyLogits(x, *layer.router, logits);
    ops_.Route(logits, DataOf<float>(layer.router_bias), choices);
    const Parts shared =
        layer.ffn.down ? FeedForward(layer.ffn, x, /*may_add=*/false) : Parts{.count = 0};
    return ops_.MultiplyExperts(x, choices,
                                {layer.experts.gate_and_up.get(), layer.experts.down.get()}, shared,
                                alone(), memory_.parts);
  }

  // Every rank samples whole rows, so each knows the picks that the next step may refer to.
  void PickTokens(Matrix<Bf16> states) {
    const int columns = weights_.shard.vocabulary.size();
    Matrix<float> logits = {memory_.logits, ops_.outputs(), columns};
    ops_.MultiplyLogits(states, weights_.head(), logits);
    if (communicator_ != nullptr) {
      ops_.Exchange(*communicator_, AllGather(logits, memory_.logit_shards));
      logits.columns *= communicator_->ranks();
      ops_.JoinColumns({memory_.logit_shards, logits.rows, columns}, logits);
    }
    ops_.Sample(logits, memory_.token_log);
  }

  const DecoderWeights& weights_;
  const DecoderMemory& memory_;
  Communicator* const communicator_;
  Operations& ops_;
  const int heads_;
  LatentPass latent_;
  ResidualStream stream_;
  const Matrix<Bf16> qkv_;
  Matrix<Bf16> attended_;
};

}  // namespace

void RunDecoder(const DecoderWeights& weights, const DecoderMemory& memory,
                Communicator* communicator, Operations& operations) {
  DecoderPass(weights, memory, communicator, operations).Run();
}

void RunMtpLayer(const DecoderWeights& weights, const DecoderMemory& memory,
                 Communicator* communicator, Operations& operations) {
  DecoderPass(weights, memory, communicator, operations).RunMtp();
}

}  // namespace reprise
