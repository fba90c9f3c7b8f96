// The operations in float64, each result with a bound on the error that its inputs allow a correct
// backend, and the comparisons that tests make.
#pragma once

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "kernels/contract/attention.h"
#include "kernels/contract/latent.h"

namespace reprise {

struct Exact {
  double value = 0;
  double error = 0;
};
using ExactRow = std::vector<Exact>;

ExactRow Exactly(std::span<const Bf16> values);
// Each value, rounded.
std::vector<Bf16> NearestBf16(const ExactRow& row);
// Allows each value to be rounded to bf16.
ExactRow Rounded(ExactRow row);

// Columns [begin, end) of `weight`, which is [outputs][x.size()], times the same columns of `x`.
ExactRow ExactProduct(std::span<const Bf16> weight, int outputs, std::span<const Bf16> x, int begin,
                      int end);
// The same times `factor`, for an `x` that has errors of its own.
ExactRow ExactScaledProduct(float factor, std::span<const Bf16> weight, int outputs,
                            const ExactRow& x, int begin, int end);
// activation(first half) * second half.
ExactRow ExactGate(const ExactRow& both, Activation activation = Activation::kSilu);
ExactRow ExactSum(ExactRow a, const ExactRow& b);
// `values` less their mean.
ExactRow ExactCentred(std::span<const Bf16> values);
ExactRow ExactNorm(ExactRow x, std::span<const Bf16> gain, float epsilon);
ExactRow ExactRotation(const ExactRow& head, std::span<const float> cosines_then_sines);
// All heads of one position, where `qkv` holds a sequence's transformed rows from position 0.
ExactRow ExactAttention(const AttentionShape& shape, std::span<const Bf16> qkv, int position,
                        std::span<const Bf16> sinks = {});
// The score of each of `keys` for one row of queries.
ExactRow ExactIndexScores(const LatentShape& shape, std::span<const Bf16> queries,
                          std::span<const float> head_weights, std::span<const Bf16> keys);
// All heads of one row, where `cached` holds a sequence's latent rows from position 0.
ExactRow ExactLatentAttention(const LatentShape& shape, std::span<const Bf16> absorbed,
                              std::span<const Bf16> queries, std::span<const int32_t> selection,
                              std::span<const Bf16> cached);

// Rounds a group of cached numbers to what an FP8 cache holds of them.
void RoundAsFp8Group(std::span<Bf16> group);

// Whether `selection` ascends, and no position outside it surely scores above one inside.
testing::AssertionResult SelectsTheBest(std::span<const int32_t> selection, const ExactRow& scores);

// A bf16 result is allowed its final rounding.
testing::AssertionResult Near(std::span<const Bf16> actual, const ExactRow& expected);
testing::AssertionResult Near(std::span<const float> actual, const ExactRow& expected);

// `columns` is only for naming the first difference.
testing::AssertionResult SameBits(std::span<const Bf16> a, std::span<const Bf16> b, int columns);
testing::AssertionResult SameBits(std::span<const float> a, std::span<const float> b, int columns);

// The length of the difference, divided by that of `expected`.
double RelativeDistance(std::span<const Bf16> actual, std::span<const Bf16> expected);

// The share of values that are not zero.
double NonzeroShare(std::span<const Bf16> values);
double NonzeroShare(std::span<const float> values);

uint64_t Digest(std::span<const std::byte> bytes, uint64_t digest_so_far = 0);

}  // namespace reprise
