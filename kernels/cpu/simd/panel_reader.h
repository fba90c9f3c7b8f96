#pragma once

#include "kernels/cpu/simd/tile.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// Goes through one panel of a weight from its first term to its last, presenting it as bf16 and
// fetching from memory what will be needed next.
class PanelReader {
 public:
  // `tiles` is how many will read each run of terms.
  PanelReader(const PackedMatrix& weight, int panel, int tiles)
      : fp8_(weight.format == WeightFormat::kFp8),
        next_(weight.elements + panel * weight.panel_bytes),
        scales_(weight.scales + int64_t{panel} * weight.panel_scales),
        // A lone tile streams its panel from memory. Several read theirs from cache, and each
        // fetches a share of the next. Widening does its own fetching.
        prefetch_(next_ + (tiles == 1 ? kPrefetchBytes : weight.panel_bytes)),
        prefetch_step_(fp8_ ? 0 : DivideUp(kPanelLineBytes, tiles)) {}

  // Moves on to the next run of a slice that has `left` more terms. Returns the run's length.
  int NextRun(int left) {
    terms_ = fp8_ ? std::min(left, kFp8Block) : left;
    if (!fp8_) {
      lines_ = reinterpret_cast<const Bf16*>(next_);
      next_ += int64_t{pairs()} * kPanelLineBytes;
    } else if (terms_ > 0) {
      WidenBlock();
    }
    return terms_;
  }

  // The weight's side of the next tile of the current run.
  Tile NextTile() {
    const Tile tile{.terms = terms_,
                    .strips = {lines_, lines_ + kStripLine},
                    .line_stride = kPanelLine,
                    .prefetch = prefetch_,
                    .prefetch_step = prefetch_step_};
    prefetch_ += pairs() * prefetch_step_;
    return tile;
  }

 private:
  static constexpr int kPrefetchBytes = 4096;

  int pairs() const { return DivideUp(terms_, 2); }

  void WidenBlock() {
    constexpr int kVectors = kPanelLine / kLanes;
    Floats scales[kVectors];
    for (int i = 0; i < kPanelLine; ++i) scales[i / kLanes][i % kLanes] = scales_[i / 2] * 256;
    scales_ += kPanelWidth;
    __builtin_prefetch(scales_);
    __builtin_prefetch(scales_ + kStripWidth);
    const std::byte* from = next_;
    for (Bf16 *to = widened_, *end = to + pairs() * kPanelLine; to != end; to += kPanelLine) {
      __builtin_prefetch(from + 2 * kPrefetchBytes, 0, 2);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        StoreNumbers(LoadFp8Over256(from + v * kLanes) * scales[v], to + v * kLanes);
      }
      from += kPanelLine;
    }
    next_ = from;
  }

  alignas(64) Bf16 widened_[kFp8Block * kPanelWidth];
  const bool fp8_;
  const std::byte* next_;
  const float* scales_;
  const std::byte* prefetch_;
  const int64_t prefetch_step_;
  const Bf16* lines_ = widened_;
  int terms_ = 0;
};

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
