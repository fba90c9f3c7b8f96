// HostOperations' part of latent attention. It is a vanishing share of such a model's work.
#include <algorithm>
#include <cmath>

#include "kernels/host/host_operations.h"

namespace reprise {
namespace {

std::vector<float> ToFloats(const Bf16* values, int count) {
  std::vector<float> wide(count);
  std::transform(values, values + count, wide.begin(), ToFloat);
  return wide;
}

void ScaleToUnitSquares(std::span<float> x, const Bf16* gain, float epsilon) {
  float squares = 0;
  for (const float value : x) squares += value * value;
  const float root = std::sqrt(squares / static_cast<float>(x.size()) + epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / root * ToFloat(gain[i]);
}

void LayerNormalize(std::span<float> x, const LatentTransform& transform) {
  float sum = 0;
  for (const float value : x) sum += value;
  for (float& value : x) value -= sum / static_cast<float>(x.size());
  ScaleToUnitSquares(x, transform.index_gain, transform.index_epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] += ToFloat(transform.index_bias[i]);
}

// Turns each element with its neighbour, or else the first half with the second.
void TurnPairs(float* x, std::span<const float> cosines_then_sines, bool halves = false) {
  const size_t pairs = cosines_then_sines.size() / 2;
  for (size_t i = 0; i < pairs; ++i) {
    const float cos = cosines_then_sines[i];
    const float sin = cosines_then_sines[pairs + i];
    const size_t first = halves ? i : 2 * i;
    const size_t second = first + (halves ? pairs : 1);
    const float u = x[first];
    const float v = x[second];
    x[first] = u * cos - v * sin;
    x[second] = v * cos + u * sin;
  }
}

void Store(std::span<const float> values, const PagedRows& rows, Bf16* pages, PageSlot at) {
  std::vector<Bf16> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), ToBf16);
  rows.Write(rounded.data(), pages, at, 0);
  rows.Write(rounded.data() + rows.groups.first, pages, at, 1);
}

}  // namespace

PagedRows HostOperations::LatentRows() const {
  return {spec_.shapes.latent->latent_row(), spec_.shapes.latent->format, spec_.page_tokens};
}

PagedRows HostOperations::IndexRows() const {
  return {spec_.shapes.latent->index_row(), spec_.shapes.latent->format, spec_.page_tokens};
}

void HostOperations::StoreLatent(Matrix<Bf16> x, const LatentTransform& transform,
                                 Matrix<Bf16> query, Bf16* latent_cache, Bf16* index_cache) {
  const LatentShape& shape = *spec_.shapes.latent;
  for (int row = 0; row < x.rows; ++row) {
    const StepRow& at = rows_[row];
    const PageSlot slot = Locate(at, at.position);
    const std::span rotation(transform.rotary_table + int64_t{at.position} * shape.rotary_dim,
                             shape.rotary_dim);
    std::vector<float> values = ToFloats(x.Row(row), x.columns);

    const std::span compressed = std::span(values).first(shape.query_rank);
    ScaleToUnitSquares(compressed, transform.query_norm.gain, transform.query_norm.epsilon);
    std::ranges::transform(compressed, query.Row(row), ToBf16);

    const std::span cached = std::span(values).subspan(shape.query_rank, shape.cached_dim());
    ScaleToUnitSquares(cached.first(shape.latent_dim), transform.latent_norm.gain,
                       transform.latent_norm.epsilon);
    TurnPairs(&cached[shape.latent_dim], rotation);
    Store(cached, LatentRows(), latent_cache, slot);

    if (index_cache == nullptr) continue;
    const std::span key = std::span(values).last(shape.index_dim);
    LayerNormalize(key, transform);
    TurnPairs(key.data(), rotation, shape.index_turns_halves);
    Store(key, IndexRows(), index_cache, slot);
  }
}

void HostOperations::RotateLatentQueries(Matrix<Bf16> queries, const float* rotary_table) {
  const LatentShape& shape = *spec_.shapes.latent;
  const int index_start = shape.heads * shape.query_dim();
  std::vector<float> values(shape.rotary_dim);
  for (int row = 0; row < queries.rows; ++row) {
    const std::span rotation(rotary_table + int64_t{rows_[row].position} * shape.rotary_dim,
                             shape.rotary_dim);
    const auto rotate = [&](int column, bool halves) {
      Bf16* part = queries.Row(row) + column;
      std::transform(part, part + shape.rotary_dim, values.begin(), ToFloat);
      TurnPairs(values.data(), rotation, halves);
      std::ranges::transform(values, part, ToBf16);
    };
    for (int head = 0; head < shape.heads; ++head)
      rotate(head * shape.query_dim() + shape.plain_dim, false);
    for (int column = index_start; column < queries.columns; column += shape.index_dim)
      rotate(column, shape.index_turns_halves);
  }
}

}  // namespace reprise
