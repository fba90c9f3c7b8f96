#include "worker/model/decoder_weights.h"

#include "worker/model/weights/weight_loader.h"

namespace reprise {
namespace {

Status LoadHeads(WeightLoader& loader, const DecoderWeights& model, const LayerTensors& tensors,
                 LayerWeights& layer) {
  const Range queries = model.shard.heads.Scaled(model.config.head_dim);
  const Range keys = model.shard.kv_heads.Scaled(model.config.head_dim);
  ASSIGN_OR_RETURN(layer.qkv, loader.Stack({WeightUse::kPlain}, {RowsOf(tensors.query, queries),
                                                                 RowsOf(tensors.key, keys),
                                                                 RowsOf(tensors.value, keys)}));
  ASSIGN_OR_RETURN(layer.qkv_bias, loader.Vector({ColumnsOf(tensors.query_bias, queries),
                                                  ColumnsOf(tensors.key_bias, keys),
                                                  ColumnsOf(tensors.value_bias, keys)}));
  ASSIGN_OR_RETURN(layer.query_norm, loader.Vector(tensors.query_norm));
  ASSIGN_OR_RETURN(layer.key_norm, loader.Vector(tensors.key_norm));
  return OkStatus();
}

// Only the heads are sharded. Every rank computes the latents and selects the keys for itself.
Status LoadLatent(WeightLoader& loader, const DecoderWeights& model, const LatentTensors& tensors,
                  int index, LatentWeights& layer) {
  const LatentShape shape = model.latent();
  const Range heads = model.shard.heads;
  std::vector compress = {Whole(tensors.query_down), Whole(tensors.latent_down)};
  std::vector queries = {RowsOf(tensors.query_up, heads.Scaled(shape.query_dim()))};
  if (model.config.HasIndexer(index)) {
    layer.indexer = model.config.IndexersBelow(index);
    compress.push_back(Whole(tensors.index_key));
    queries.push_back(Whole(tensors.index_query));
    ASSIGN_OR_RETURN(layer.index_gain, loader.Vector(tensors.index_gain));
    ASSIGN_OR_RETURN(layer.index_bias, loader.Vector(tensors.index_bias));
    ASSIGN_OR_RETURN(layer.index_head_weights,
                     loader.Vocabulary(tensors.index_head_weights, {0, shape.index_heads}));
  }
  ASSIGN_OR_RETURN(layer.compress, loader.Stack({WeightUse::kPlain}, compress));
  ASSIGN_OR_RETURN(layer.queries, loader.Stack({WeightUse::kPlain}, queries));
  ASSIGN_OR_RETURN(layer.query_norm, loader.Vector(tensors.query_norm));
  ASSIGN_OR_RETURN(layer.latent_norm, loader.Vector(tensors.latent_norm));

  std::vector<TensorWindow> keys;
  std::vector<TensorWindow> values;
  for (int head = heads.begin; head < heads.end; ++head) {
    const Range rows = Range{head, head + 1}.Scaled(shape.plain_dim + model.config.head_dim);
    keys.push_back(RowsOf(tensors.latent_up, {rows.begin, rows.begin + shape.plain_dim}));
    values.push_back(RowsOf(tensors.latent_up, {rows.begin + shape.plain_dim, rows.end}));
  }
  ASSIGN_OR_RETURN(layer.absorb, loader.Heads(keys, WeightLoader::Orientation::kTransposed));
  ASSIGN_OR_RETURN(layer.values, loader.Heads(values, WeightLoader::Orientation::kAsStored));
  return OkStatus();
}

// One network, or one for each expert.
StatusOr<FfnWeights> LoadFfn(WeightLoader& loader, const FfnShard& shard,
                             std::span<const FfnTensors> networks) {
  std::vector<TensorWindow> gate_and_up;
  std::vector<TensorWindow> down;
  for (const FfnTensors& tensors : networks) {
    gate_and_up.push_back(RowsOf(tensors.gate, shard.columns));
    gate_and_up.push_back(RowsOf(tensors.up, shard.columns));
    down.push_back(ColumnsOf(tensors.down, shard.columns));
  }
  const auto count = static_cast<int>(networks.size());
  FfnWeights ffn;
  ASSIGN_OR_RETURN(
      ffn.down,
      loader.Stack({.use = WeightUse::kSliced, .slice_ends = shard.slice_ends, .experts = count},
                   down));
  if (shard.columns.size() == 0) return ffn;
  ASSIGN_OR_RETURN(ffn.gate_and_up,
                   loader.Stack({.use = WeightUse::kGated, .experts = count}, gate_and_up));
  return ffn;
}

StatusOr<LayerWeights> LoadLayer(WeightLoader& loader, const DecoderWeights& model, int index) {
  const ModelConfig& config = model.config;
  const Shard& shard = model.shard;
  const LayerTensors tensors = TensorsOfLayer(config, index);
  LayerWeights layer;
  ASSIGN_OR_RETURN(layer.attention_norm, loader.Vector(tensors.attention_norm));
  ASSIGN_OR_RETURN(
      layer.output,
      loader.Stack({.use = WeightUse::kSliced, .slice_ends = shard.attention_slice_ends},
                   {ColumnsOf(tensors.output, shard.heads.Scaled(config.head_dim))}));
  if (shard.heads.size() > 0) {
    RETURN_IF_ERROR(config.latent ? LoadLatent(loader, model, tensors.latent, index, layer.latent)
                                  : LoadHeads(loader, model, tensors, layer));
  }

  ASSIGN_OR_RETURN(layer.ffn_norm, loader.Vector(tensors.ffn_norm));
  if (tensors.experts.empty()) {
    ASSIGN_OR_RETURN(layer.ffn,
                     LoadFfn(loader, {shard.ffn, shard.ffn_slice_ends}, {&tensors.ffn, 1}));
    return layer;
  }
  if (config.experts.shared_ffn_size > 0) {
    ASSIGN_OR_RETURN(layer.ffn, LoadFfn(loader, shard.shared_expert, {&tensors.ffn, 1}));
  }
  ASSIGN_OR_RETURN(layer.router, loader.Vocabulary(tensors.router, {0, config.experts.count}));
  ASSIGN_OR_RETURN(layer.router_bias, loader.FloatVector(tensors.router_bias));
  ASSIGN_OR_RETURN(layer.experts, LoadFfn(loader, shard.expert, tensors.experts));
  return layer;
}

Status LoadMtp(WeightLoader& loader, const ModelConfig& config, MtpWeights& mtp) {
  const MtpTensors tensors = TensorsOfMtp(config);
  const auto load_half = [&](Range half) {
    return loader.Stack({WeightUse::kPlain},
                        {ColumnsOf(tensors.input, half.Scaled(config.hidden_size))});
  };
  ASSIGN_OR_RETURN(mtp.from_embedding, load_half({0, 1}));
  ASSIGN_OR_RETURN(mtp.from_state, load_half({1, 2}));
  ASSIGN_OR_RETURN(mtp.embedding_norm, loader.Vector(tensors.embedding_norm));
  ASSIGN_OR_RETURN(mtp.state_norm, loader.Vector(tensors.state_norm));
  ASSIGN_OR_RETURN(mtp.final_norm, loader.Vector(tensors.final_norm));
  return OkStatus();
}

StatusOr<DecoderWeights> MakeWeights(WeightLoader& loader, const ModelConfig& config,
                                     const Shard& shard) {
  DecoderWeights weights{.config = config, .shard = shard};
  // The largest come first, so that the threads finish together.
  ASSIGN_OR_RETURN(weights.embedding, loader.Vocabulary(EmbeddingTensor(config), shard.vocabulary));
  if (!config.tied_head) {
    ASSIGN_OR_RETURN(weights.untied_head, loader.Vocabulary(HeadTensor(config), shard.vocabulary));
  }
  for (int index = 0; index < config.layers_with_mtp(); ++index) {
    ASSIGN_OR_RETURN(LayerWeights layer, LoadLayer(loader, weights, index));
    weights.layers.push_back(std::move(layer));
  }
  ASSIGN_OR_RETURN(weights.final_norm, loader.Vector(FinalNormTensor(config)));
  if (config.mtp) RETURN_IF_ERROR(LoadMtp(loader, config, weights.mtp));
  return weights;
}

}  // namespace

AttentionShape DecoderWeights::attention() const {
  return config.latent ? AttentionShape{} : shard.attention(config.head_dim);
}

LatentShape DecoderWeights::latent() const {
  if (!config.latent) return {};
  const LatentConfig& sizes = *config.latent;
  return {shard.heads.size(), sizes.query_rank,  sizes.latent_dim, sizes.plain_dim,
          sizes.rotary_dim,   sizes.index_heads, sizes.index_dim,  sizes.index_topk};
}

ExpertShape DecoderWeights::experts() const {
  const ExpertConfig& experts = config.experts;
  if (experts.count == 0) return {};
  return {.routing = {experts.count, experts.chosen, experts.renormalize,
                      experts.sigmoid ? Scoring::kSigmoid : Scoring::kSoftmax, experts.scale},
          .hidden = config.hidden_size,
          .ffn = shard.expert.columns.size(),
          .slices = shard.slices()};
}

int64_t WeightBytes(const Checkpoint& checkpoint, const Shard& shard) {
  WeightLoader counter(nullptr, checkpoint.tensors());
  REPRISE_CHECK(MakeWeights(counter, checkpoint.config(), shard).ok());
  return counter.bytes();
}

StatusOr<DecoderWeights> LoadDecoderWeights(Backend& backend, const Checkpoint& checkpoint,
                                            const Shard& shard) {
  ASSIGN_OR_RETURN(const int64_t free_bytes, backend.FreeBytes());
  if (const int64_t bytes = WeightBytes(checkpoint, shard); bytes > free_bytes) {
    return ResourceExhausted("the weights need {} MiB on {}, which has {} MiB free", bytes >> 20,
                             backend.description(), free_bytes >> 20);
  }
  WeightLoader loader(&backend, checkpoint.tensors());
  ASSIGN_OR_RETURN(DecoderWeights weights, MakeWeights(loader, checkpoint.config(), shard));
  RETURN_IF_ERROR(loader.FillAll());
  return weights;
}

}  // namespace reprise
