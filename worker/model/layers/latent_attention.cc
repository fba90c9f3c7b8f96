#include "worker/model/layers/latent_attention.h"

#include <utility>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kCompressed = {"compressed"};
constexpr Scratch<Bf16> kLowRankQuery = {"low-rank query"};
constexpr Scratch<Bf16> kLatentQueries = {"latent queries"};
constexpr Scratch<float> kHeadWeights = {"index head weights"};
constexpr Scratch<int32_t> kSelection = {"selection"};  // It lasts from one layer to the next.
constexpr Scratch<Bf16> kAbsorbed = {"absorbed"};
constexpr Scratch<Bf16> kMixedLatents = {"mixed latents"};

struct LatentAttention final : Mixer {
  struct Indexer {
    Buffer gain;
    Buffer bias;
    std::unique_ptr<Weight> head_weights;
  };

  void Store(const Pass& pass, LayerCache cache, Matrix<Bf16> x) const override {
    const Matrix<Bf16> compressed = pass.Rows(kCompressed, compress->spec().outputs);
    pass.ops.Multiply(x, *compress, compressed);
    LatentTransform transform{.query_norm = *query_norm,
                              .latent_norm = *latent_norm,
                              .index_epsilon = epsilon,
                              .rotary_table = pass.workspace.TableOf(rotary)};
    if (indexer) {
      transform.index_gain = DataOf<Bf16>(indexer->gain);
      transform.index_bias = DataOf<Bf16>(indexer->bias);
    }
    pass.ops.StoreLatent(compressed, transform, pass.Rows(kLowRankQuery, shape.query_rank),
                         cache[0], indexer ? cache[1] : nullptr);
  }

  void Mix(const Pass& pass, LayerCache cache, Matrix<Bf16> x, Matrix<Bf16> out) const override {
    Operations& ops = pass.ops;
    const Matrix<Bf16> queries = pass.Rows(kLatentQueries, query_up->spec().outputs);
    ops.Multiply(pass.Rows(kLowRankQuery, shape.query_rank), *query_up, queries);
    ops.RotateLatentQueries(queries, pass.workspace.TableOf(rotary));

    const auto selection =
        shape.selects_keys() ? pass.Rows(kSelection, shape.index_topk) : Matrix<int32_t>();
    if (indexer) {
      const Matrix<float> head_weights = pass.Rows(kHeadWeights, shape.index_heads);
      ops.MultiplyLogits(x, *indexer->head_weights, head_weights);
      ops.SelectKeys(queries, head_weights, cache[1], selection);
    }

    const Matrix<Bf16> absorbed = pass.Rows(kAbsorbed, shape.heads * shape.latent_dim);
    const Matrix<Bf16> mixed = pass.Rows(kMixedLatents, absorbed.columns);
    ops.MultiplyHeads(queries, shape.query_dim(), *absorb, absorbed);
    ops.AttendLatent(absorbed, queries, selection, cache[0], mixed);
    ops.MultiplyHeads(mixed, shape.latent_dim, *values, out);
  }

  LatentShape shape;  // With the rank's heads.
  float epsilon = 0;
  Rotary rotary;
  std::unique_ptr<Weight> compress;  // Makes the input of Operations::StoreLatent.
  Norm query_norm;
  Norm latent_norm;
  std::unique_ptr<Weight> query_up;  // The heads' queries and the indexer's.
  std::unique_ptr<Weight> absorb;    // For each head, from its query into the latent's space.
  std::unique_ptr<Weight> values;    // And from there to its value.
  std::optional<Indexer> indexer;
};

class LatentAttentionSpec final : public MixerSpec {
 public:
  explicit LatentAttentionSpec(LatentAttentionConfig config) : config_(std::move(config)) {}

  void ListTensors(TensorList& list) const override {
    list.Add({config_.query_down, config_.query_gain, config_.query_up, config_.latent_down,
              config_.latent_gain, config_.latent_up});
    if (const auto& of = config_.indexer) {
      list.Add({of->query, of->key, of->key_gain, of->key_bias, of->head_weights});
    }
  }

  ColumnShare ResultColumns(const RankShare& share) const override {
    return Heads(share).Columns(config_.value_dim);
  }

  std::vector<CacheComponent> DeclareCache(const RankShare& share) const override {
    const auto rows = [&](std::string_view name, RowGroups groups) {
      return InFormat({.name = name, .held = {0, Heads(share).heads.size() > 0 ? 1 : 0}},
                      config_.shape.format, groups);
    };
    std::vector components = {rows("latents", config_.shape.latent_row())};
    if (config_.indexer) components.push_back(rows("index keys", config_.shape.index_row()));
    return components;
  }

  std::shared_ptr<const MixerSpec> Caching(KvFormat format) const override {
    LatentAttentionConfig config = config_;
    config.shape.format = format;
    return MakeLatentAttention(std::move(config));
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    const LatentShape shape = ShapeOn(share);
    needs.shapes.latent = shape;
    needs.AddRotary(rotary());
    needs.AddScratch(kCompressed, shape.query_rank + shape.cached_dim() + shape.index_dim);
    needs.AddScratch(kLowRankQuery, shape.query_rank);
    needs.AddScratch(kLatentQueries,
                     shape.heads * shape.query_dim() + shape.index_heads * shape.index_dim);
    needs.AddScratch(kAbsorbed, shape.heads * shape.latent_dim);
    needs.AddScratch(kMixedLatents, shape.heads * shape.latent_dim);
    if (!shape.selects_keys()) return;
    needs.AddScratch(kHeadWeights, shape.index_heads);
    needs.AddScratch(kSelection, shape.index_topk);
  }

  StatusOr<std::unique_ptr<Mixer>> Load(WeightLoader& loader,
                                        const RankShare& share) const override {
    auto mixer = std::make_unique<LatentAttention>();
    const LatentShape& shape = mixer->shape = ShapeOn(share);
    mixer->epsilon = config_.epsilon;
    mixer->rotary = rotary();
    const Range heads = Heads(share).heads;
    std::vector compress = {Whole(config_.query_down), Whole(config_.latent_down)};
    std::vector queries = {RowsOf(config_.query_up, heads.Scaled(shape.query_dim()))};
    if (const auto& tensors = config_.indexer) {
      compress.push_back(Whole(tensors->key));
      queries.push_back(Whole(tensors->query));
      LatentAttention::Indexer& indexer = mixer->indexer.emplace();
      ASSIGN_OR_RETURN(indexer.gain, loader.Vector(tensors->key_gain));
      ASSIGN_OR_RETURN(indexer.bias, loader.Vector(tensors->key_bias));
      ASSIGN_OR_RETURN(indexer.head_weights,
                       loader.Vocabulary(tensors->head_weights, {0, shape.index_heads}));
    }
    ASSIGN_OR_RETURN(mixer->compress, loader.Stack({WeightUse::kPlain}, compress));
    ASSIGN_OR_RETURN(mixer->query_up, loader.Stack({WeightUse::kPlain}, queries));
    ASSIGN_OR_RETURN(mixer->query_norm, Norm::Load(loader, {config_.query_gain, config_.epsilon}));
    ASSIGN_OR_RETURN(mixer->latent_norm,
                     Norm::Load(loader, {config_.latent_gain, config_.epsilon}));

    std::vector<TensorWindow> keys;
    std::vector<TensorWindow> values;
    for (int head = heads.begin; head < heads.end; ++head) {
      const Range rows = Range{head, head + 1}.Scaled(shape.plain_dim + config_.value_dim);
      keys.push_back(RowsOf(config_.latent_up, {rows.begin, rows.begin + shape.plain_dim}));
      values.push_back(RowsOf(config_.latent_up, {rows.begin + shape.plain_dim, rows.end}));
    }
    ASSIGN_OR_RETURN(mixer->absorb, loader.Heads(keys, WeightLoader::Orientation::kTransposed));
    ASSIGN_OR_RETURN(mixer->values, loader.Heads(values, WeightLoader::Orientation::kAsStored));
    return mixer;
  }

 private:
  Rotary rotary() const { return {config_.rope, config_.shape.rotary_dim}; }

  HeadShare Heads(const RankShare& share) const {
    return share.CutHeads(config_.shape.heads, config_.shape.heads);
  }

  LatentShape ShapeOn(const RankShare& share) const {
    LatentShape shape = config_.shape;
    shape.heads = Heads(share).heads.size();
    return shape;
  }

  const LatentAttentionConfig config_;
};

}  // namespace

std::shared_ptr<const MixerSpec> MakeLatentAttention(LatentAttentionConfig config) {
  return std::make_shared<const LatentAttentionSpec>(std::move(config));
}

}  // namespace reprise
