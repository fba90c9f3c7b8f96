// The grid of key positions that fixes the order of attention's sums. Changing it changes bits.
//
// Keys go in tiles. The softmax restarts at each span of tiles, and spans merge in ascending order,
// so one block may walk all of a row's spans or each may have a block of its own. Spans lengthen
// with position: short ones spread a short context over the GPU, and long ones keep the merging
// cheap where there is work enough anyway.
#pragma once

namespace reprise::cuda {

inline constexpr int kLongestKeyTile = 128;
// Wide heads take fewer keys, so that a tile is no larger in shared memory.
constexpr int KeyTile(int head_dim) {
  return head_dim <= 128 ? kLongestKeyTile : kLongestKeyTile * 128 / head_dim;
}

// The length of the span that holds `position`. A span starts on a multiple of its length.
constexpr int SpanLength(int position) {
  if (position < 1024) return 256;
  return position < 4096 ? 512 : 1024;
}

constexpr bool StartsSpan(int position) { return (position & (SpanLength(position) - 1)) == 0; }

constexpr int SpanEnd(int position) { return (position | (SpanLength(position) - 1)) + 1; }

// The number of spans that the first `keys` positions touch.
constexpr int SpanCount(int keys) {
  int count = 0;
  for (int position = 0; position < keys; position += SpanLength(position)) ++count;
  return count;
}

// A head's result for one span is its weighted values, then the softmax's peak and sum. A span that
// another task will finish has the sum's four shares instead, from kOpenSums floats past the
// values.
inline constexpr int kOpenSums = 4;
constexpr int PartialFloats(int head_dim) { return head_dim + kOpenSums + 4; }

}  // namespace reprise::cuda
