#include "kernels/reference/reference_operations.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "kernels/host/fp8_inputs.h"
#include "kernels/host/host_backend.h"
#include "kernels/host/host_delta.h"
#include "kernels/host/top_ranks.h"
#include "kernels/numerics/gates.h"
#include "kernels/reference/reference_sampler.h"

namespace reprise {
namespace {

float Exp(float x) { return Exp2(x * kLog2OfE); }
float Rounded(float x) { return ToFloat(ToBf16(x)); }

std::vector<float> AsFloats(const Bf16* values, int count) {
  std::vector<float> wide(count);
  std::transform(values, values + count, wide.begin(), ToFloat);
  return wide;
}

float Dot(const Bf16* a, const Bf16* b, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += ToFloat(a[i]) * ToFloat(b[i]);
  return sum;
}

std::vector<Bf16> RowOf(const Weight& weight, int row) {
  std::vector<Bf16> values(weight.spec().inputs);
  static_cast<const HostWeight&>(weight).ReadRow(row, values.data());
  return values;
}

// `x` as the weight's product takes it.
std::vector<Bf16> InputsOf(const Weight& weight, const Bf16* x, int rows = 1) {
  const size_t columns = weight.spec().inputs;
  std::vector<Bf16> inputs(x, x + rows * columns);
  for (int row = 0; row < rows && weight.spec().fp8_inputs; ++row) {
    RoundThroughFp8(std::span(inputs).subspan(row * columns, columns));
  }
  return inputs;
}

// A slice's columns of a weight's row times the same columns of `x`.
float SliceDot(const Weight& weight, const std::vector<Bf16>& row, const Bf16* x, int slice) {
  const std::vector<int>& ends = weight.spec().slice_ends;
  const int begin = slice == 0 ? 0 : ends[slice - 1];
  return Dot(row.data() + begin, x + begin, ends[slice] - begin);
}

// What an activation takes the sigmoid of.
float GateLogit(Activation activation, float x) {
  constexpr float kTwiceRootOfTwoOverPi = 1.59576912F;
  if (activation == Activation::kClampedSwish) return kSwishSlope * x;
  return activation == Activation::kSilu ? x : kTwiceRootOfTwoOverPi * (x + 0.044715F * x * x * x);
}

Bf16 Gated(const Weight& weight, float gate, float up) {
  const Activation activation = weight.spec().activation;
  gate = Rounded(gate);
  up = Rounded(up);
  if (activation == Activation::kClampedSwish) {
    gate = std::min(gate, kGateLimit);
    up = std::clamp(up, -kGateLimit, kGateLimit) + 1;
  }
  return ToBf16(gate / (1.0F + Exp(-GateLogit(activation, gate))) * up);
}

// `bias` may be null.
float WithBias(float sum, const Bf16* bias, int index) {
  return bias != nullptr ? sum + ToFloat(bias[index]) : sum;
}

std::vector<Bf16> GatedByExpert(const Bf16* x, const Experts& experts, int expert) {
  std::vector<Bf16> gated(experts.down->spec().inputs);
  const int ffn = static_cast<int>(gated.size());
  if (ffn == 0) return gated;
  const std::vector<Bf16> inputs = InputsOf(*experts.gate_and_up, x);
  const auto product = [&](int output) {
    const int row = expert * 2 * ffn + output;
    const std::vector<Bf16> w = RowOf(*experts.gate_and_up, row);
    return WithBias(Dot(w.data(), inputs.data(), static_cast<int>(w.size())),
                    experts.gate_and_up_bias, row);
  };
  for (int n = 0; n < ffn; ++n)
    gated[n] = Gated(*experts.gate_and_up, product(n), product(ffn + n));
  return gated;
}

void NormalizeInPlace(std::span<float> x, const RmsNorm& norm) {
  if (norm.gain == nullptr) return;
  float squares = 0;
  for (const float value : x) squares += value * value;
  const float root = std::sqrt(squares / static_cast<float>(x.size()) + norm.epsilon);
  for (size_t i = 0; i < x.size(); ++i) {
    const float gain = ToFloat(norm.gain[i]);
    x[i] = x[i] / root * (norm.adds_one ? 1 + gain : gain);
  }
}

void RotateInPlace(std::span<float> head, const float* cosines_then_sines) {
  const size_t half = head.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const float cos = cosines_then_sines[i];
    const float sin = cosines_then_sines[half + i];
    const float u = head[i];
    const float v = head[half + i];
    head[i] = u * cos - v * sin;
    head[half + i] = v * cos + u * sin;
  }
}

// out = softmax(scores / sqrt(score_dim)) . values
void WeighValues(std::span<const float> scores, float score_dim,
                 std::span<const Bf16* const> values, std::span<Bf16> out, float sink = -INFINITY) {
  const float highest = std::ranges::max(scores);
  float total = Exp(sink - highest / std::sqrt(score_dim));
  std::vector<float> sums(out.size());
  for (size_t i = 0; i < scores.size(); ++i) {
    const float odds = Exp((scores[i] - highest) / std::sqrt(score_dim));
    total += odds;
    for (size_t dim = 0; dim < out.size(); ++dim) sums[dim] += odds * ToFloat(values[i][dim]);
  }
  for (size_t dim = 0; dim < out.size(); ++dim) out[dim] = ToBf16(sums[dim] / total);
}

// y = bf16(y + B t), where t is made of the inputs from `begin` to `end`.
void AddLowRank(const BlockFactors& factors, std::span<const Bf16> x, int begin, int end,
                std::span<Bf16> y) {
  if (factors.rank == 0) return;
  std::vector<float> t(factors.rank);
  for (int k = 0; k < factors.rank; ++k) {
    t[k] = Rounded(factors.scale *
                   Dot(factors.a + k * x.size() + begin, x.data() + begin, end - begin));
  }
  for (int n = 0; n < std::ssize(y); ++n) {
    float sum = 0;
    for (int k = 0; k < factors.rank; ++k) sum += ToFloat(factors.b[factors.IndexInB(n, k)]) * t[k];
    y[n] = ToBf16(ToFloat(y[n]) + sum);
  }
}

void SiluInPlace(std::span<float> values) {
  for (float& value : values) value *= Sigmoid(value);
}

void UpdateMatrix(const DeltaUpdate& update, float* matrix, float* out) {
  const size_t width = update.value.size();
  for (size_t column = 0; column < width; ++column) {
    float recalled = 0;
    for (size_t dim = 0; dim < update.key.size(); ++dim) {
      matrix[dim * width + column] *= update.decay;
      recalled += update.key[dim] * matrix[dim * width + column];
    }
    out[column] = 0;
    for (size_t dim = 0; dim < update.key.size(); ++dim) {
      matrix[dim * width + column] +=
          update.key[dim] * update.beta * (update.value[column] - recalled);
      out[column] += update.query[dim] * matrix[dim * width + column];
    }
  }
}

class ReferenceOperations final : public HostOperations {
 public:
  using HostOperations::HostOperations;

  void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) override {
    for (int row = 0; row < x.rows; ++row) {
      std::vector<float> values = AsFloats(x.Row(row), x.columns);
      NormalizeInPlace(values, norm);
      std::ranges::transform(values, out.Row(row), ToBf16);
    }
  }

  void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                       Matrix<Bf16> out) override {
    std::vector<Bf16> sum(residual.size());
    AddParts(parts, {sum.data(), residual.rows, residual.columns});
    for (int64_t i = 0; i < residual.size(); ++i) {
      residual.data[i] = ToBf16(ToFloat(residual.data[i]) + ToFloat(sum[i]));
    }
    Normalize(residual, norm, out);
  }

  void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) override {
    const Matrix<Bf16> unrounded = x;
    std::vector<Bf16> inputs = InputsOf(weight, x.data, x.rows);
    x.data = inputs.data();
    for (int n = 0; n < weight.spec().outputs; ++n) {
      const std::vector<Bf16> w = RowOf(weight, n);
      for (int row = 0; row < x.rows; ++row) {
        out.Row(row)[n] = ToBf16(Dot(w.data(), x.Row(row), x.columns));
      }
    }
    AddAdapters(unrounded, weight, {out});
  }

  void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                     Matrix<Bf16> out) override {
    const Matrix<Bf16> both{scratch, x.rows, 2 * out.columns};
    Multiply(x, weight, both);
    for (int row = 0; row < x.rows; ++row) {
      const Bf16* gate = both.Row(row);
      const Bf16* up = gate + out.columns;
      for (int n = 0; n < out.columns; ++n) {
        out.Row(row)[n] = Gated(weight, ToFloat(gate[n]), ToFloat(up[n]));
      }
    }
  }

  Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool /*may_add*/, Bf16* out) override {
    const Matrix<Bf16> unrounded = x;
    std::vector<Bf16> inputs = InputsOf(weight, x.data, x.rows);
    x.data = inputs.data();
    const std::vector<int>& ends = weight.spec().slice_ends;
    const Parts parts{{out, x.rows, weight.spec().outputs}, static_cast<int>(ends.size())};
    for (int n = 0; n < weight.spec().outputs; ++n) {
      const std::vector<Bf16> w = RowOf(weight, n);
      for (int slice = 0; slice < parts.count; ++slice) {
        for (int row = 0; row < x.rows; ++row) {
          parts[slice].Row(row)[n] = ToBf16(SliceDot(weight, w, x.Row(row), slice));
        }
      }
    }
    AddAdapters(unrounded, weight, parts);
    return parts;
  }

  void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) override {
    for (int n = 0; n < weight.spec().outputs; ++n) {
      const std::vector<Bf16> w = RowOf(weight, n);
      for (int row = 0; row < x.rows; ++row) out.Row(row)[n] = Dot(w.data(), x.Row(row), x.columns);
    }
  }

  Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts,
                        Parts shared, bool /*may_add*/, Bf16* out) override {
    const Weight& down = *experts.down;
    const int outputs = down.spec().outputs;
    const Parts parts{{out, x.rows, outputs}, static_cast<int>(down.spec().slice_ends.size())};
    for (int row = 0; row < x.rows; ++row) {
      std::vector totals(parts.count, std::vector<float>(outputs));
      for (int slice = 0; slice < shared.count; ++slice) {
        totals[slice] = AsFloats(shared[slice].Row(row), outputs);
      }
      for (const auto& [expert, weight] : std::span(choices.Row(row), choices.columns)) {
        const std::vector<Bf16> gated =
            InputsOf(down, GatedByExpert(x.Row(row), experts, expert).data());
        for (int n = 0; n < outputs; ++n) {
          const std::vector<Bf16> w = RowOf(down, expert * outputs + n);
          const Bf16* bias = experts.down_bias;
          for (int slice = 0; slice < parts.count; ++slice, bias = nullptr) {
            const float y = Rounded(SliceDot(down, w, gated.data(), slice));
            totals[slice][n] =
                fmaf(weight, WithBias(y, bias, expert * outputs + n), totals[slice][n]);
          }
        }
      }
      for (int slice = 0; slice < parts.count; ++slice) {
        std::ranges::transform(totals[slice], parts[slice].Row(row), ToBf16);
      }
    }
    return parts;
  }

  void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                      const KvCache& cache) override {
    const AttentionShape& shape = cache.layout.attention;
    const int heads = shape.heads;
    const int kv_heads = shape.kv_heads;
    const int head_dim = shape.head_dim;
    for (int row = 0; row < qkv.rows; ++row) {
      const StepRow& at = step_row(row);
      const std::vector<Bf16> values = Transformed(shape, qkv.Row(row), transform, at.position);
      std::copy_n(values.begin(), heads * head_dim, qkv.Row(row));
      for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
        const Bf16* key = &values[(heads + kv_head) * head_dim];
        const auto [page, slot] = Locate(at, at.position, cache.table);
        Bf16* block = cache.blocks + cache.layout.BlockOffset(page, kv_head);
        Store(key, cache.layout, KvPart::kKey, slot, block);
        Store(key + kv_heads * head_dim, cache.layout, KvPart::kValue, slot, block);
      }
    }
  }

  void Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim, const Bf16* sinks,
              Matrix<Bf16> out) override {
    const AttentionShape& shape = cache.layout.attention;
    for (int row = 0; const StepSequence& sequence : plan().sequences) {
      for (int own = 0; own < sequence.rows; ++own, ++row) {
        StepRow last_seen = step_row(row);
        last_seen.position = LastKey(shape, sequence, own);
        for (int head = 0; head < shape.heads; ++head) {
          AttendOne(qkv.Row(row) + head * shape.head_dim, last_seen, head / shape.group(), cache,
                    score_dim, sinks != nullptr ? ToFloat(sinks[head]) : -INFINITY,
                    out.Row(row) + head * shape.head_dim);
        }
      }
    }
  }

  void ApplyDeltaRule(const DeltaLayer& layer, Matrix<Bf16> out) override {
    const StatePlan& states = plan().states;
    for (const RecurrentSequence& sequence : RecurrentSequences(plan())) {
      for (int head = 0; head < layer.shape.key_heads; ++head) {
        ApplyDeltaRuleToHead({SiluInPlace, UpdateMatrix}, states,
                             {layer, sequence, states.pages.data(), head}, out);
      }
    }
  }

  void Sample(Matrix<float> logits, int first_output, const TokenId* token_log) override {
    for (int row = 0; row < logits.rows; ++row) {
      const int i = first_output + row;
      pick(i) = ReferenceSample(std::span(logits.Row(row), spec().vocabulary), plan().outputs[i],
                                History(i, token_log), Biases(i), Mask(i));
    }
  }

  void MultiplyHeads(Matrix<Bf16> x, int head_stride, const Weight& weight,
                     Matrix<Bf16> out) override {
    const int outputs = weight.spec().outputs;
    for (int n = 0; n < weight.spec().rows(); ++n) {
      const std::vector<Bf16> w = RowOf(weight, n);
      for (int row = 0; row < x.rows; ++row) {
        const Bf16* head = x.Row(row) + n / outputs * head_stride;
        out.Row(row)[n] = ToBf16(Dot(w.data(), head, weight.spec().inputs));
      }
    }
  }

  void SelectKeys(Matrix<Bf16> queries, Matrix<float> head_weights, const Bf16* index_cache,
                  Matrix<int32_t> selection) override {
    const LatentShape& shape = *spec().shapes.latent;
    for (int row = 0; row < queries.rows; ++row) {
      const Bf16* index_queries = queries.Row(row) + shape.heads * shape.query_dim();
      std::vector<uint64_t> ranks;
      std::vector<Bf16> buffer;
      for (int position = shape.first_key; position <= step_row(row).position; ++position) {
        const Bf16* key = IndexRows().Read(index_cache, Locate(step_row(row), position), buffer);
        float score = 0;
        for (int head = 0; head < shape.index_heads; ++head) {
          const float dot = Dot(index_queries + head * shape.index_dim, key, shape.index_dim);
          score += head_weights.Row(row)[head] * std::max(dot, 0.0F);
        }
        ranks.push_back(RankOf(score, position));
      }
      std::ranges::copy(IdsOfHighest(ranks, shape.index_topk), selection.Row(row));
    }
  }

  void AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries, Matrix<int32_t> selection,
                    const Bf16* latent_cache, Matrix<Bf16> out) override {
    const LatentShape& shape = *spec().shapes.latent;
    const int latent_dim = shape.latent_dim;
    for (int row = 0; row < out.rows; ++row) {
      std::deque<std::vector<Bf16>> buffers;
      std::vector<const Bf16*> latents;
      for (const int position : Selected(selection, row)) {
        latents.push_back(LatentRows().Read(latent_cache, Locate(step_row(row), position),
                                            buffers.emplace_back()));
      }
      for (int head = 0; head < shape.heads; ++head) {
        const Bf16* rotary = queries.Row(row) + head * shape.query_dim() + shape.plain_dim;
        std::vector<float> scores;
        scores.reserve(latents.size());
        for (const Bf16* cached : latents) {
          scores.push_back(Dot(absorbed.Row(row) + head * latent_dim, cached, latent_dim) +
                           Dot(rotary, cached + latent_dim, shape.rotary_dim));
        }
        WeighValues(scores, shape.score_dim(), latents,
                    std::span(out.Row(row) + head * latent_dim, latent_dim));
      }
    }
  }

 private:
  void AddAdapters(Matrix<Bf16> x, const Weight& weight, Parts parts) const {
    if (!Adapts(weight)) return;
    const WeightSpec& spec = weight.spec();
    for (int slice = 0, begin = 0; slice < parts.count; ++slice) {
      const int end = spec.use == WeightUse::kSliced ? spec.slice_ends[slice] : spec.inputs;
      for (int row = 0; row < x.rows; ++row) {
        for (int block = 0; block < spec.adapted.count; ++block) {
          AddLowRank(FactorsFor(weight, block, row), std::span(x.Row(row), x.columns), begin, end,
                     std::span(parts[slice].Row(row) + spec.adapted.Begin(block),
                               spec.adapted.Outputs(block)));
        }
      }
      begin = end;
    }
  }

  static PagedRows Fp8Rows(const KvLayout& layout) {
    return {layout.attention.key_and_value(), KvFormat::kFp8, layout.page_tokens};
  }

  static void Store(const Bf16* head, const KvLayout& layout, KvPart part, int slot, Bf16* block) {
    if (layout.attention.format == KvFormat::kFp8) {
      return Fp8Rows(layout).Write(head, block, {.slot = slot}, part == KvPart::kKey ? 0 : 1);
    }
    std::transform(head, head + layout.attention.head_dim,
                   block + ReferenceKvIndex(layout, part, slot, 0), FiniteOrClamped);
  }

  // The key and the value, in `block` or else in `buffer`.
  static std::pair<const Bf16*, const Bf16*> Cached(const KvLayout& layout, const Bf16* block,
                                                    int slot, std::vector<Bf16>& buffer) {
    if (layout.attention.format == KvFormat::kFp8) {
      const Bf16* row = Fp8Rows(layout).Read(block, {.slot = slot}, buffer);
      return {row, row + layout.attention.head_dim};
    }
    return {block + ReferenceKvIndex(layout, KvPart::kKey, slot, 0),
            block + ReferenceKvIndex(layout, KvPart::kValue, slot, 0)};
  }

  static std::vector<Bf16> Transformed(const AttentionShape& shape, const Bf16* qkv,
                                       const HeadTransform& transform, int position) {
    std::vector<float> values = AsFloats(qkv, shape.qkv_columns());
    if (transform.bias != nullptr) {
      for (size_t i = 0; i < values.size(); ++i) values[i] += ToFloat(transform.bias[i]);
    }
    for (int index = 0; index < shape.heads + shape.kv_heads; ++index) {
      const std::span head = std::span(values).subspan(index * shape.head_dim, shape.head_dim);
      const RmsNorm& norm = index < shape.heads ? transform.query_norm : transform.key_norm;
      NormalizeInPlace(head, norm);
      RotateInPlace(head, transform.rotary_table + int64_t{position} * shape.head_dim);
    }
    for (int index = 1; index <= shape.kv_heads; ++index) {
      NormalizeInPlace(std::span(values).last(index * shape.head_dim).first(shape.head_dim),
                       transform.value_norm);
    }
    std::vector<Bf16> rounded(values.size());
    std::ranges::transform(values, rounded.begin(), ToBf16);
    return rounded;
  }

  void AttendOne(const Bf16* query, const StepRow& row, int kv_head, const KvCache& cache,
                 float score_dim, float sink, Bf16* out) const {
    const int head_dim = cache.layout.attention.head_dim;
    std::vector<float> scores;
    std::vector<const Bf16*> values;
    std::deque<std::vector<Bf16>> buffers;
    const int first = std::min(cache.layout.attention.FirstKey(row.position), row.position);
    for (int i = first; i <= row.position; ++i) {
      const auto [page, slot] = Locate(row, i, cache.table);
      const Bf16* block = cache.blocks + cache.layout.BlockOffset(page, kv_head);
      const auto [key, value] = Cached(cache.layout, block, slot, buffers.emplace_back());
      scores.push_back(Dot(query, key, head_dim));
      values.push_back(value);
    }
    WeighValues(scores, score_dim, values, {out, out + head_dim}, sink);
  }
};

}  // namespace

std::unique_ptr<HostOperations> MakeReferenceOperations(const ProgramSpec& spec) {
  return std::make_unique<ReferenceOperations>(spec);
}

}  // namespace reprise
