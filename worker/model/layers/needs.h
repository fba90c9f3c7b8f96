// What layers ask of the runner that will run them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "kernels/contract/step_plan.h"
#include "worker/cache/layout/component.h"
#include "worker/model/layers/rotary_table.h"

namespace reprise {

// Names an array with room for a row of each of a step's rows. Layers run one at a time, so all
// that use one name share one array, as wide as the widest of them asks.
template <typename T>
struct Scratch {
  std::string_view name;
};

// A mixer's own, until it has returned its result. That result lies in kMixed.
inline constexpr Scratch<Bf16> kMixerInput = {"mixer input"};
inline constexpr Scratch<Bf16> kMixed = {"mixed"};
// A part of a sum for each of the rank's slices.
inline constexpr Scratch<Bf16> kParts = {"parts"};

// Rotates `dim` elements of a head.
struct Rotary {
  RopeConfig rope;
  int dim = 0;

  friend bool operator==(const Rotary&, const Rotary&) = default;
};

// Of all layers together, on one rank.
struct Needs {
  std::map<std::string_view, int64_t> scratch_row_bytes;  // By name.
  std::vector<Rotary> rotaries;                           // Each distinct one.
  LayerShapes shapes;
  LayerShapes draft_shapes;  // Of a draft head, which attends only in steps of its own.

  template <typename T>
  void AddScratch(Scratch<T> scratch, int columns) {
    int64_t& bytes = scratch_row_bytes[scratch.name];
    bytes = std::max(bytes, int64_t{sizeof(T)} * columns);
  }
  void AddRotary(const Rotary& rotary) { AddOnce(rotary, rotaries); }
  void AddAttention(const AttentionShape& shape) { AddOnce(shape, shapes.attention); }

 private:
  template <typename T>
  static void AddOnce(const T& value, std::vector<T>& values) {
    if (std::ranges::find(values, value) == values.end()) values.push_back(value);
  }
};

}  // namespace reprise
