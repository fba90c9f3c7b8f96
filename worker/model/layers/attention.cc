#include "worker/model/layers/attention.h"

#include <utility>
#include <vector>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kAllHeads = {"all heads"};
constexpr Scratch<Bf16> kAllHeadsNormed = {"all heads, normalised"};
constexpr Scratch<Bf16> kResultGates = {"result gates"};

// The queries, the keys or the values, where they cannot come from one product.
struct SeparateProjection {
  std::unique_ptr<Weight> weight;
  Norm norm;
  Range own;  // The rank's columns of the result.
};

// The runs in which a head's elements are taken. Kernels turn a head's first half with its second,
// so where only a part turns, each half of that part starts a half of the head. Queries and keys
// have the same order, which leaves their products as they are.
std::vector<Range> OrderOfHead(int head_dim, int turned) {
  const int middle = (head_dim + turned) / 2;
  return {{0, turned / 2}, {turned, middle}, {turned / 2, turned}, {middle, head_dim}};
}

struct Attention final : Mixer {
  void Store(const Pass& pass, LayerCache cache, Matrix<Bf16> x) const override {
    if (qkv != nullptr) pass.ops.Multiply(x, *qkv, Projected(pass));
    for (int column = 0; const SeparateProjection& projection : separate) {
      const Matrix<Bf16> all = pass.Rows(kAllHeads, projection.weight->spec().outputs);
      const Matrix<Bf16> normed = pass.Rows(kAllHeadsNormed, all.columns);
      pass.ops.Multiply(x, *projection.weight, all);
      pass.ops.Normalize(all, *projection.norm, normed);
      pass.ops.CopyColumns(normed, projection.own.begin, projection.own.size(), Projected(pass),
                           column);
      column += projection.own.size();
    }
    pass.ops.RotateAndStore(Projected(pass),
                            {.bias = DataOf<Bf16>(bias),
                             .query_norm = *query_norm,
                             .key_norm = *key_norm,
                             .value_norm = *value_norm,
                             .rotary_table = pass.workspace.TableOf(rotary)},
                            Blocks(pass, cache));
  }

  void Mix(const Pass& pass, LayerCache cache, Matrix<Bf16> x, Matrix<Bf16> out) const override {
    pass.ops.Attend(Projected(pass), Blocks(pass, cache), score_dim, DataOf<Bf16>(sinks), out);
    if (gate == nullptr) return;
    const Matrix<Bf16> gates = pass.Rows(kResultGates, out.columns);
    pass.ops.Multiply(x, *gate, gates);
    pass.ops.ScaleBySigmoid(gates, Gating::kByColumn, {out});
  }

  Matrix<Bf16> Projected(const Pass& pass) const override {
    return pass.Rows(kMixerInput, shape.qkv_columns());
  }
  KvCache Blocks(const Pass& pass, LayerCache cache) const {
    return {{shape, pass.cache.page_tokens(), pass.cache.pages(), cache.page_stride},
            cache[0],
            cache.table};
  }

  AttentionShape shape;  // Of the rank's heads.
  float score_dim = 0;
  Rotary rotary;
  std::unique_ptr<Weight> qkv;  // It has either this or the next.
  std::vector<SeparateProjection> separate;
  std::unique_ptr<Weight> gate;  // May be null.
  Buffer bias;                   // HeadTransform skips each of these four that is not loaded.
  Norm query_norm;
  Norm key_norm;
  Norm value_norm;
  Buffer sinks;  // May be null.
};

class AttentionSpec final : public MixerSpec {
 public:
  explicit AttentionSpec(AttentionConfig config) : config_(std::move(config)) {
    REPRISE_CHECK(!(TurnsAPart() || config_.gated) ||
                  !(config_.biases || config_.norms_across_heads));
    REPRISE_CHECK(!(config_.norms_across_heads && config_.biases));
  }

  void ListTensors(TensorList& list) const override {
    list.Add({config_.query, config_.key, config_.value});
    if (const auto& biases = config_.biases) list.Add({biases->query, biases->key, biases->value});
    for (const auto& norms : {config_.norms, config_.norms_across_heads}) {
      if (norms) list.Add({norms->query.gain, norms->key.gain});
    }
    if (config_.sinks) list.Add({*config_.sinks});
  }

  ColumnShare ResultColumns(const RankShare& share) const override {
    return Heads(share).Columns(config_.shape.head_dim);
  }

  std::vector<CacheComponent> DeclareCache(const RankShare& share) const override {
    CacheComponent blocks{.name = "keys and values",
                          .order = RowOrder::kKvBlock,
                          .parts = config_.shape.kv_heads,
                          .held = Heads(share).kv_heads};
    if (config_.shape.window != kNoWindow) blocks.kind = WindowRows{config_.shape.window};
    return {InFormat(blocks, config_.shape.format, config_.shape.key_and_value())};
  }

  std::shared_ptr<const MixerSpec> Caching(KvFormat format) const override {
    AttentionConfig config = config_;
    config.shape.format = format;
    return MakeAttention(std::move(config));
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    needs.AddAttention(ShapeOn(share));
    needs.AddRotary(rotary());
    needs.AddScratch(kMixerInput, ShapeOn(share).qkv_columns());
    if (config_.gated) needs.AddScratch(kResultGates, ResultColumns(share).columns.size());
    if (!config_.norms_across_heads) return;
    needs.AddScratch(kAllHeads, config_.query.rows);
    needs.AddScratch(kAllHeadsNormed, config_.query.rows);
  }

  StatusOr<std::unique_ptr<Mixer>> Load(WeightLoader& loader,
                                        const RankShare& share) const override {
    auto mixer = std::make_unique<Attention>();
    mixer->shape = ShapeOn(share);
    mixer->score_dim = config_.score_dim;
    mixer->rotary = rotary();
    const Range queries = Heads(share).heads.Scaled(config_.shape.head_dim);
    const Range keys = Heads(share).kv_heads.Scaled(config_.shape.head_dim);
    if (config_.norms_across_heads) {
      ASSIGN_OR_RETURN(mixer->separate, LoadSeparately(loader, queries, keys));
    } else {
      std::vector<TensorWindow> rows;
      AddTurnedHeads(config_.query, queries, config_.gated ? 2 : 1, rows);
      AddTurnedHeads(config_.key, keys, 1, rows);
      rows.push_back(RowsOf(config_.value, keys));
      ASSIGN_OR_RETURN(mixer->qkv, loader.StackAdaptable({WeightUse::kPlain}, rows));
    }
    if (config_.gated) {
      ASSIGN_OR_RETURN(mixer->gate, LoadGate(loader, Heads(share).heads));
    }
    RETURN_IF_ERROR(LoadVectors(loader, Heads(share), *mixer));
    return mixer;
  }

 private:
  Status LoadVectors(WeightLoader& loader, const HeadShare& own, Attention& mixer) const {
    const int head_dim = config_.shape.head_dim;
    if (const auto& biases = config_.biases) {
      const Range keys = own.kv_heads.Scaled(head_dim);
      ASSIGN_OR_RETURN(
          mixer.bias,
          loader.Vector({ColumnsOf(biases->query, own.heads.Scaled(head_dim)),
                         ColumnsOf(biases->key, keys), ColumnsOf(biases->value, keys)}));
    }
    if (const auto& norms = config_.norms) {
      ASSIGN_OR_RETURN(mixer.query_norm, Norm::Load(loader, norms->query, RunsOfHead()));
      ASSIGN_OR_RETURN(mixer.key_norm, Norm::Load(loader, norms->key, RunsOfHead()));
    }
    if (const auto epsilon = config_.value_norm_epsilon) {
      ASSIGN_OR_RETURN(mixer.value_norm, Norm::WithoutGain(loader, head_dim, *epsilon));
    }
    if (config_.sinks) {
      ASSIGN_OR_RETURN(mixer.sinks, loader.Vector({ColumnsOf(*config_.sinks, own.heads)}));
    }
    return OkStatus();
  }

  Rotary rotary() const { return {config_.rope, config_.shape.head_dim}; }

  bool TurnsAPart() const { return config_.rope.turned.value_or(0) > 0; }

  std::vector<Range> RunsOfHead() const {
    const int head_dim = config_.shape.head_dim;
    return TurnsAPart() ? OrderOfHead(head_dim, *config_.rope.turned)
                        : std::vector{Range{0, head_dim}};
  }

  // `own` counts rows as if the heads lay end to end. They lie `spacing` times as far apart.
  void AddTurnedHeads(const TensorInfo& tensor, Range own, int spacing,
                      std::vector<TensorWindow>& rows) const {
    if (!TurnsAPart() && spacing == 1) return rows.push_back(RowsOf(tensor, own));
    for (int head = own.begin; head < own.end; head += config_.shape.head_dim) {
      for (const Range run : RunsOfHead()) {
        rows.push_back(RowsOf(tensor, {head * spacing + run.begin, head * spacing + run.end}));
      }
    }
  }

  StatusOr<std::unique_ptr<Weight>> LoadGate(WeightLoader& loader, Range heads) const {
    std::vector<TensorWindow> rows;
    for (int head = heads.begin; head < heads.end; ++head) {
      const Range second_half = {2 * head + 1, 2 * head + 2};
      rows.push_back(RowsOf(config_.query, second_half.Scaled(config_.shape.head_dim)));
    }
    return loader.StackAdaptable({WeightUse::kPlain}, rows);
  }

  StatusOr<std::vector<SeparateProjection>> LoadSeparately(WeightLoader& loader, Range queries,
                                                           Range keys) const {
    std::vector<SeparateProjection> all;
    const auto add = [&](const TensorWindow& rows, const std::optional<NormSpec>& norm,
                         Range own) -> Status {
      SeparateProjection& projection = all.emplace_back();
      projection.own = own;
      ASSIGN_OR_RETURN(projection.weight, loader.StackAdaptable({WeightUse::kPlain}, {rows}));
      ASSIGN_OR_RETURN(projection.norm, Norm::LoadIfAny(loader, norm));
      return OkStatus();
    };
    RETURN_IF_ERROR(add(Whole(config_.query), config_.norms_across_heads->query, queries));
    RETURN_IF_ERROR(add(Whole(config_.key), config_.norms_across_heads->key, keys));
    RETURN_IF_ERROR(add(RowsOf(config_.value, keys), std::nullopt, {0, keys.size()}));
    return all;
  }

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
