#pragma once

#include "kernels/cpu/simd/tile.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// Goes through one panel of a weight from its first term to its last, presenting it as bf16 and
// fetching from memory what will be needed next.
class PanelReader {
 public:
  // `tiles` is how many will read each run of terms.
  PanelReader(const PackedMatrix& weight, int panel, int tiles)
      : format_(weight.format),
        block_pairs_(weight.block_terms / 2),
        next_(weight.elements + panel * weight.panel_bytes),
        // A lone tile streams its panel from memory. Several read theirs from cache, and each
        // fetches a share of the next. Widening does its own fetching.
        prefetch_(next_ + (tiles == 1 ? kPrefetchBytes : weight.panel_bytes)),
        prefetch_step_(format_ == WeightFormat::kBf16 ? CeilDiv(kPanelLineBytes, tiles) : 0) {
    const int64_t first_row = int64_t{panel} * kPanelWidth;
    if (format_ == WeightFormat::kFp8) scales_ = weight.scales + first_row * weight.blocks;
    if (format_ == WeightFormat::kNvfp4) {
      scales_ = weight.scales + first_row;
      block_scales_ = weight.block_scales + first_row * weight.blocks;
    }
    if (format_ == WeightFormat::kInt4) {
      scales_ = weight.scales + first_row * weight.blocks;
      zeros_ = weight.zeros + first_row * weight.blocks;
    }
    if (format_ == WeightFormat::kMxfp4) powers_ = weight.powers + first_row * weight.blocks;
  }

  // Moves on to the next run of a slice that has `left` more terms. Returns the run's length.
  int NextRun(int left) {
    if (format_ == WeightFormat::kBf16) {
      terms_ = left;
      lines_ = reinterpret_cast<const Bf16*>(next_);
      next_ += int64_t{pairs()} * kPanelLineBytes;
    } else {
      terms_ = std::min(left, kFp8Block);
      if (terms_ > 0) WidenRun();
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

  int pairs() const { return CeilDiv(terms_, 2); }

  void WidenRun() {
    if (format_ == WeightFormat::kFp8) return WidenFp8Run();
    if (format_ == WeightFormat::kMxfp4) return WidenMxfp4Run();
    format_ == WeightFormat::kNvfp4 ? WidenNvfp4Run() : WidenInt4Run();
  }

  void WidenFp8Run() {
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

  // Fp4ToFloat of each lane's low four bits.
  static Floats FromFp4(Words codes) {
    const auto if_normal = Floats(((codes & 7) << 22) + (126 << 23));
    const Floats if_subnormal = if_normal + if_normal - 1.0F;
    return Floats(Words(if_subnormal < if_normal ? if_subnormal : if_normal) | (codes & 8) << 28);
  }

  // Widens some lanes of the block at `next_`, whose `count` pairs start at the run's `first`.
  template <typename Value>
  [[gnu::always_inline]] void WidenNibbles(int first, int count, int lane, Value of_low_bits) {
    for (int pair = 0; pair < count; ++pair) {
      const std::byte* from = next_ + pair * kPanelWidth + lane;
      __builtin_prefetch(from + kPrefetchBytes, 0, 2);
      const Words codes = LoadBytes(from);
      const Words both = Words(RoundedNumbers(of_low_bits(codes))) >> 16 |
                         Words(RoundedNumbers(of_low_bits(codes >> 4)));
      std::memcpy(&widened_[(first + pair) * kPanelLine + 2 * lane], &both, sizeof both);
    }
  }

  void WidenNvfp4Run() {
    constexpr int kBlockPairs = kNvfp4Block / 2;
    for (int first = 0; first < pairs(); first += kBlockPairs) {
      for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
        const Floats scales = LoadFp8Over256(block_scales_ + lane) * 256.0F * Load(scales_ + lane);
        WidenNibbles(first, kBlockPairs, lane,
                     [&](Words codes) { return FromFp4(codes) * scales; });
      }
      next_ += kBlockPairs * kPanelWidth;
      block_scales_ += kPanelWidth;
    }
  }

  void WidenMxfp4Run() {
    constexpr int kBlockPairs = kMxfp4Block / 2;
    for (int first = 0; first < pairs(); first += kBlockPairs) {
      for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
        const auto scales = Floats(LoadBytes(powers_ + lane) << 23);
        WidenNibbles(first, kBlockPairs, lane,
                     [&](Words codes) { return FromFp4(codes) * scales; });
      }
      next_ += kBlockPairs * kPanelWidth;
      powers_ += kPanelWidth;
    }
  }

  // 2^23 plus each lane's low four bits.
  static Floats OffsetInt4(Words codes) { return Floats((codes & 15) | 0x4B000000); }

  void WidenInt4Run() {
    for (int first = 0; first < pairs(); first += block_pairs_) {
      for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
        const Floats scales = Load(scales_ + lane);
        const Floats zeros = OffsetInt4(LoadBytes(zeros_ + lane));
        WidenNibbles(first, block_pairs_, lane,
                     [&](Words codes) { return (OffsetInt4(codes) - zeros) * scales; });
      }
      next_ += block_pairs_ * kPanelWidth;
      scales_ += kPanelWidth;
      zeros_ += kPanelWidth;
    }
  }

  alignas(64) Bf16 widened_[kFp8Block * kPanelWidth];
  const WeightFormat format_;
  const int block_pairs_;
  const std::byte* next_;
  const float* scales_ = nullptr;
  const Fp8* block_scales_ = nullptr;
  const uint8_t* zeros_ = nullptr;
  const PowerOfTwo* powers_ = nullptr;
  const std::byte* prefetch_;
  const int64_t prefetch_step_;
  const Bf16* lines_ = widened_;
  int terms_ = 0;
};

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
