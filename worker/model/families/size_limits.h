// Bounds on a config's sizes: far beyond any real model, and small enough that no product of them
// overflows.
#pragma once

namespace reprise {

inline constexpr int kMostLayers = 1 << 10;
inline constexpr int kMostHeads = 1 << 10;
inline constexpr int kMostHeadDim = 1 << 10;
inline constexpr int kMostWidth = 1 << 20;
inline constexpr int kMostContext = 1 << 24;
inline constexpr int kMostExperts = 1 << 10;
inline constexpr int kMostExpertsOfModel = 1 << 17;
inline constexpr int kMostInnerWidth = 1 << 16;  // Of an expert, or of a low-rank projection.

}  // namespace reprise
