#include "worker/model/layers/attention.h"

#include <utility>

namespace reprise {
namespace {

struct Attention final : Mixer {
  void Store(const Pass& pass, LayerCache cache, Matrix<Bf16> x) const override {
    pass.ops.Multiply(x, *qkv, Projected(pass));
    pass.ops.RotateAndStore(Projected(pass),
                            {.bias = DataOf<Bf16>(bias),
                             .query_norm = *query_norm,
                             .key_norm = *key_norm,
                             .rotary_table = pass.workspace.TableOf(rotary)},
                            Blocks(pass, cache));
  }

  void Mix(const Pass& pass, LayerCache cache, Matrix<Bf16>, Matrix<Bf16> out) const override {
    pass.ops.Attend(Projected(pass), Blocks(pass, cache), score_dim, out);
  }

  Matrix<Bf16> Projected(const Pass& pass) const {
    return pass.Rows(kMixerInput, shape.qkv_columns());
  }
  KvCache Blocks(const Pass& pass, LayerCache cache) const {
    return {{shape, pass.cache.page_tokens(), pass.cache.pages()}, cache[0]};
  }

  AttentionShape shape;  // Of the rank's heads.
  float score_dim = 0;
  Rotary rotary;
  std::unique_ptr<Weight> qkv;
  Buffer bias;  // HeadTransform skips each of these three that is not loaded.
  Norm query_norm;
  Norm key_norm;
};

class AttentionSpec final : public MixerSpec {
 public:
  explicit AttentionSpec(AttentionConfig config) : config_(std::move(config)) {}

  void ListTensors(TensorList& list) const override {
    list.Add({config_.query, config_.key, config_.value});
    if (const auto& biases = config_.biases) list.Add({biases->query, biases->key, biases->value});
    if (const auto& norms = config_.norms) list.Add({norms->query.gain, norms->key.gain});
  }

  ColumnShare ResultColumns(const RankShare& share) const override {
    return Heads(share).Columns(config_.shape.head_dim);
  }

  std::vector<CacheComponent> DeclareCache(const RankShare& share) const override {
    CacheComponent blocks{.name = "keys and values",
                          .order = RowOrder::kKvBlock,
                          .parts = config_.shape.kv_heads,
                          .part_bytes = 2 * config_.shape.head_dim * int{sizeof(Bf16)},
                          .held = Heads(share).kv_heads};
    if (config_.shape.window != kNoWindow) blocks.kind = WindowRows{config_.shape.window};
    return {blocks};
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    needs.AddAttention(ShapeOn(share));
    needs.AddRotary(rotary());
    needs.AddScratch(kMixerInput, ShapeOn(share).qkv_columns());
  }

  StatusOr<std::unique_ptr<Mixer>> Load(WeightLoader& loader,
                                        const RankShare& share) const override {
    auto mixer = std::make_unique<Attention>();
    mixer->shape = ShapeOn(share);
    mixer->score_dim = config_.score_dim;
    mixer->rotary = rotary();
    const Range queries = Heads(share).heads.Scaled(config_.shape.head_dim);
    const Range keys = Heads(share).kv_heads.Scaled(config_.shape.head_dim);
    ASSIGN_OR_RETURN(mixer->qkv, loader.Stack({WeightUse::kPlain}, {RowsOf(config_.query, queries),
                                                                    RowsOf(config_.key, keys),
                                                                    RowsOf(config_.value, keys)}));
    if (const auto& biases = config_.biases) {
      ASSIGN_OR_RETURN(mixer->bias, loader.Vector({ColumnsOf(biases->query, queries),
                                                   ColumnsOf(biases->key, keys),
                                                   ColumnsOf(biases->value, keys)}));
    }
    if (const auto& norms = config_.norms) {
      ASSIGN_OR_RETURN(mixer->query_norm, Norm::Load(loader, norms->query));
      ASSIGN_OR_RETURN(mixer->key_norm, Norm::Load(loader, norms->key));
    }
    return mixer;
  }

 private:
  Rotary rotary() const { return {config_.rope, config_.shape.head_dim}; }

  HeadShare Heads(const RankShare& share) const {
    return share.CutHeads(config_.shape.heads, config_.shape.kv_heads);
  }

  AttentionShape ShapeOn(const RankShare& share) const {
    const HeadShare own = Heads(share);
    AttentionShape shape = config_.shape;
    shape.heads = own.heads.size();
    shape.kv_heads = own.kv_heads.size();
    return shape;
  }

  const AttentionConfig config_;
};

}  // namespace

std::shared_ptr<const MixerSpec> MakeAttention(AttentionConfig config) {
  return std::make_shared<const AttentionSpec>(std::move(config));
}

}  // namespace reprise
