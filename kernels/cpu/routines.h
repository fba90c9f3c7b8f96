// The arithmetic of the CPU backend: single-threaded routines, compiled from simd/ once for each
// instruction set. All versions give the same bits, because lanes only ever hold separate sums.
#pragma once

// simd/ takes its headers from here, so that their inline functions are compiled for any processor.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "common/base/ceil_div.h"
#include "kernels/contract/operations.h"
#include "kernels/cpu/thread_scratch.h"
#include "kernels/host/host_delta.h"

namespace reprise::cpu {

constexpr int RoundUp(int value, int multiple) { return CeilDiv(value, multiple) * multiple; }

// Weights, keys and values all reach the one product kernel as strips. A strip is 16 sums' worth
// of operands, as [term / 2][16][term % 2]: one cache line for each pair of terms.
inline constexpr int kStripWidth = 16;
inline constexpr int kStripLine = 2 * kStripWidth;
// The kernel works on two strips at once.
inline constexpr int kPanelWidth = 2 * kStripWidth;
inline constexpr int kPanelLine = 2 * kStripLine;
inline constexpr int kPanelLineBytes = kPanelLine * sizeof(Bf16);

// A weight as [panel][term / 2][32][term % 2], each slice's terms padded to an even count. A panel
// holds 32 rows of the weight, or 16 of the gate and the same 16 of "up".
struct PackedMatrix {
  WeightFormat format = WeightFormat::kBf16;
  const std::byte* elements = nullptr;
  const float* scales = nullptr;       // [panel][block][32]. For kNvfp4 the tensor's, [panel][32].
  const Fp8* block_scales = nullptr;   // kNvfp4: [panel][block][32].
  const uint8_t* zeros = nullptr;      // kInt4: the same.
  const PowerOfTwo* powers = nullptr;  // kMxfp4: the same.
  int outputs = 0;
  int panels = 0;
  int64_t panel_bytes = 0;
  int blocks = 0;
  int block_terms = 0;
  std::span<const int> slice_ends;  // One slice, unless the weight is sliced.
  Activation activation = Activation::kSilu;
};

// The most rows in a call of `multiply`. They stay in the core's cache while the weight goes by.
inline constexpr int kMaxProductRows = 96;

// A row of the step that chose an expert.
struct ExpertUse {
  int row = 0;
  float weight = 0;
};

enum class ProductResult {
  kParts,       // To `out`: a rounded part for each slice.
  kPartsAdded,  // To `out`: those parts added in order.
  kGated,       // To `out`.
  kUnrounded,   // To `unrounded`.
  kWeighted,    // Added to `unrounded`, a matrix for each slice, as `uses` say.
};

struct Product {
  Matrix<Bf16> x;
  PackedMatrix weight;
  ProductResult result = ProductResult::kParts;
  Matrix<Bf16> out;
  Matrix<float> unrounded;
  const ExpertUse* uses = nullptr;  // One for each row of x.
  // If set, [slices][rows][outputs]: what adapters add to each sum, once that is rounded.
  const float* deltas = nullptr;
  const Bf16* bias = nullptr;  // For kGated and kWeighted: one expert's, as Experts has it.
};

struct Range {
  int begin = 0;
  int end = 0;
};

// One head's cache for one sequence. A block is its values, as [slot / 2][dim][slot % 2], and then
// its keys, as a strip for every 16 slots. Reading a whole strip's width of a short last value
// thus stays inside the block.
struct HeadCache {
  const Bf16* first_block = nullptr;  // The head's block in page 0.
  int64_t page_stride = 0;
  const int32_t* pages = nullptr;
  int page_tokens = 0;
  int key_dim = 0;
  int value_dim = 0;
  float score_scale = 0;  // From ScoreScale.
  int window = kNoWindow;
  int first_key = 0;
};

// Each counts from the start of the block's values, or of its keys.
constexpr int ValueIndex(int value_dim, int slot, int dim) {
  return (slot / 2 * value_dim + dim) * 2 + slot % 2;
}
constexpr int KeyIndex(int key_dim, int slot, int dim) {
  const int in_strip = slot % kStripWidth;
  return (slot - in_strip) * key_dim + dim / 2 * kStripLine + 2 * in_strip + dim % 2;
}

// Turns a difference of scores into the base-2 logarithm of their odds.
inline float ScoreScale(float score_dim) { return kLog2OfE / std::sqrt(score_dim); }

inline constexpr int kMaxHeadDim = 512;  // Of a latent too.
inline constexpr int kMaxRotaryDim = 256;
inline constexpr int kMaxKeyDim = kMaxHeadDim + kMaxRotaryDim;  // A latent and its rotary key.
// The softmax restarts at each multiple of this position.
inline constexpr int kSpanKeys = 256;

// One query's attention over some spans, not yet divided by `total`.
struct alignas(64) Softmax {
  float highest;  // Of the unscaled scores.
  float total;    // Of the odds against `highest`.
  alignas(64) std::array<float, kMaxHeadDim> sums;
};

struct Extremes {
  float highest = 0;
  bool finite = true;
};

struct Routines {
  void (*multiply)(const Product& product, Range rows, Range panels);
  // deltas = B t, as kernels/contract/adapters.h defines it, for one slice of a row's inputs.
  void (*adapt)(const BlockFactors& factors, const Bf16* x, int inputs, Range slice, int outputs,
                float* deltas);

  void (*widen)(const Bf16* values, int count, float* out);
  void (*round)(const float* values, int count, Bf16* out);
  void (*normalize)(const Bf16* x, int width, const RmsNorm& norm, Bf16* out);
  void (*add_to_residual)(const Parts& parts, int row, Bf16* residual);
  // In place, as HeadTransform says. `bias`, `norm.gain` and `rotation` may each be null.
  void (*transform_head)(Bf16* head, int head_dim, const Bf16* bias, const RmsNorm& norm,
                         const float* rotation);

  // `queries` has a row for each of `positions`, which ascend and all see a key of the span.
  void (*attend_span)(const Bf16* queries, std::span<const int> positions, const HeadCache& cache,
                      int span, Softmax* out);
  void (*merge_span)(const Softmax& next, const HeadCache& cache, Softmax& so_far);
  void (*finish_softmax)(const Softmax& all, int value_dim, Bf16* out);

  DeltaRoutines delta;

  Extremes (*scan)(std::span<const float> values);
  uint64_t (*hash)(std::span<const float> logits);  // The sum of their LogitHashTerms.
  // out = Tempered(value, best, temperature). `out` may be `values`.
  void (*temper)(std::span<const float> values, float best, float temperature, float* out);
  // out = Mass(z), before it is cut to an integer. `out` may be `z`.
  void (*weigh)(std::span<const float> z, float* out);
};

// Code between these two may use the instructions that `features` names.
#define REPRISE_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define REPRISE_BEGIN_TARGET(features) \
  REPRISE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define REPRISE_END_TARGET REPRISE_PRAGMA(clang attribute pop)
#else
#define REPRISE_BEGIN_TARGET(features) \
  REPRISE_PRAGMA(GCC push_options) REPRISE_PRAGMA(GCC target(features))
#define REPRISE_END_TARGET REPRISE_PRAGMA(GCC pop_options)
#endif

}  // namespace reprise::cpu
