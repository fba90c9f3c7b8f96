#include "worker/model/layers/delta_net.h"

#include <string_view>
#include <utility>
#include <vector>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kDeltaRates = {"delta rates"};

struct DeltaNet final : Mixer {
  // The state cannot be brought up to date without working the result out.
  void Store(const Pass& pass, LayerCache cache, Matrix<Bf16> x) const override {
    DeltaLayer layer{.shape = shape,
                     .x = pass.Rows(kMixerInput, projection->spec().outputs),
                     .weights = weights,
                     .cache = {cache.states, cache.state_offsets[0], cache.state_offsets[1],
                               cache.state_offsets[2]}};
    pass.ops.Multiply(x, *projection, layer.x);
    if (rates != nullptr) {
      layer.rates = pass.Rows(kDeltaRates, rates->spec().outputs);
      pass.ops.Multiply(x, *rates, layer.rates);
    } else {
      layer.rates = layer.x;
      layer.rates.data += shape.key_heads * (shape.channels() + shape.values());
    }
    pass.ops.ApplyDeltaRule(layer, pass.Rows(kMixed, shape.key_heads * shape.values()));
  }

  void Mix(const Pass&, LayerCache, Matrix<Bf16>, Matrix<Bf16>) const override {}

  DeltaShape shape;  // Of the rank's heads.
  std::unique_ptr<Weight> projection;
  std::unique_ptr<Weight> rates;  // Null if they are the projection's last rows.
  Buffer taps, log_rates, rate_biases;
  Norm norm;
  DeltaWeights weights;  // Into those four.
};

class DeltaNetSpec final : public MixerSpec {
 public:
  explicit DeltaNetSpec(DeltaNetConfig config) : config_(std::move(config)) {}

  void ListTensors(TensorList& list) const override {
    const TensorInfo* previous = nullptr;
    for (const DeltaNetConfig::HeadRows* rows :
         {&config_.query, &config_.key, &config_.value, &config_.gate, &config_.b, &config_.a}) {
      if (previous == nullptr || previous->name != rows->tensor.name) list.Add({rows->tensor});
      previous = &rows->tensor;
    }
    list.Add({config_.taps, config_.log_rates, config_.rate_biases, config_.norm.gain});
  }

  ColumnShare ResultColumns(const RankShare& share) const override {
    return KeyHeads(share).Columns(config_.shape.values());
  }

  // As DeltaCache has them.
  std::vector<CacheComponent> DeclareCache(const RankShare& share) const override {
    const DeltaShape& shape = config_.shape;
    const auto component = [&](std::string_view name, auto kind, int bytes) {
      return CacheComponent{.name = name,
                            .kind = kind,
                            .parts = shape.key_heads,
                            .part_bytes = bytes,
                            .held = KeyHeads(share).heads};
    };
    return {component("matrices", RecurrentState{}, shape.group * shape.matrix_bytes()),
            component("earlier rows", RecurrentState{}, kEarlierRows * shape.recorded_bytes()),
            component("recent rows", RecentRows{}, kRecentRows * shape.recorded_bytes())};
  }

  void DeclareNeeds(const RankShare& share, Needs& needs) const override {
    const DeltaShape shape = needs.shapes.delta.emplace(ShapeOn(share));
    needs.AddScratch(kMixerInput, shape.key_heads * (shape.recorded_columns() + shape.values()));
    needs.AddScratch(kDeltaRates, shape.key_heads * 2 * DeltaShape::kRateColumns);
  }

  StatusOr<std::unique_ptr<Mixer>> Load(WeightLoader& loader,
                                        const RankShare& share) const override {
    auto mixer = std::make_unique<DeltaNet>();
    mixer->shape = ShapeOn(share);
    const Range own = KeyHeads(share).heads;
    RETURN_IF_ERROR(LoadProjections(loader, own, *mixer));
    ASSIGN_OR_RETURN(mixer->taps, loader.Vector(config_.taps));
    ASSIGN_OR_RETURN(mixer->log_rates, loader.FloatVector(config_.log_rates));
    ASSIGN_OR_RETURN(mixer->rate_biases, loader.FloatVector(config_.rate_biases));
    ASSIGN_OR_RETURN(mixer->norm, Norm::Load(loader, config_.norm));
    if (mixer->taps == nullptr) return mixer;  // The loader only counts.

    const auto [key_heads, group, key_dim, value_dim] = config_.shape;
    const auto taps_from = [&](int channel) {
      return DataOf<Bf16>(mixer->taps) + channel * kConvolutionTaps;
    };
    mixer->weights = {
        .query_taps = taps_from(own.begin * key_dim),
        .key_taps = taps_from((key_heads + own.begin) * key_dim),
        .value_taps = taps_from(2 * key_heads * key_dim + own.begin * group * value_dim),
        .log_rates = DataOf<float>(mixer->log_rates) + own.begin * group,
        .rate_biases = DataOf<float>(mixer->rate_biases) + own.begin * group,
        .norm = *mixer->norm};
    return mixer;
  }

 private:
  Status LoadProjections(WeightLoader& loader, Range own, DeltaNet& mixer) const {
    const DeltaShape& shape = config_.shape;
    const auto rows_of = [](const DeltaNetConfig::HeadRows& rows, int head, int count) {
      const int first = rows.first + head * rows.stride;
      return RowsOf(rows.tensor, {first, first + count});
    };
    std::vector<TensorWindow> heads;
    for (int head = own.begin; head < own.end; ++head) {
      heads.push_back(rows_of(config_.query, head, shape.key_dim));
      heads.push_back(rows_of(config_.key, head, shape.key_dim));
      heads.push_back(rows_of(config_.value, head, shape.values()));
    }
    for (int head = own.begin; head < own.end; ++head) {
      heads.push_back(rows_of(config_.gate, head, shape.values()));
    }
    std::vector<TensorWindow> rates;
    for (const DeltaNetConfig::HeadRows* rows : {&config_.b, &config_.a}) {
      for (int head = own.begin; head < own.end; ++head) {
        rates.push_back(rows_of(*rows, head, shape.group));
        rates.insert(rates.end(), DeltaShape::kRateColumns - shape.group, rows_of(*rows, head, 1));
      }
    }
    // Quantised checkpoints leave the rates in bf16, and one product would widen all the rest.
    if (loader.FormatOf(config_.b.tensor) == loader.FormatOf(config_.query.tensor)) {
      heads.insert(heads.end(), rates.begin(), rates.end());
    } else {
      ASSIGN_OR_RETURN(mixer.rates, loader.StackAdaptable({WeightUse::kPlain}, rates));
    }
    ASSIGN_OR_RETURN(mixer.projection, loader.StackAdaptable({WeightUse::kPlain}, heads));
    return OkStatus();
  }

  HeadShare KeyHeads(const RankShare& share) const {
    return share.CutHeads(config_.shape.key_heads, config_.shape.key_heads);
  }

  DeltaShape ShapeOn(const RankShare& share) const {
    DeltaShape shape = config_.shape;
    shape.key_heads = KeyHeads(share).heads.size();
    return shape;
  }

  const DeltaNetConfig config_;
};

}  // namespace

std::shared_ptr<const MixerSpec> MakeDeltaNet(DeltaNetConfig config) {
  return std::make_shared<const DeltaNetSpec>(std::move(config));
}

}  // namespace reprise
