// The names and shapes of the tensors that a checkpoint must hold.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/range.h"
#include "kernels/contract/weight.h"

namespace reprise {

// The filters of a convolution are a matrix that is stored as [rows][1][columns].
enum class TensorKind { kMatrix, kFilters, kGain, kBias };

struct TensorInfo {
  std::string name;
  TensorKind kind = TensorKind::kMatrix;
  int rows = 0;  // 1 for a gain or a bias.
  int columns = 0;
  // What config.json suggests. In a stored checkpoint, each tensor's own type decides.
  WeightFormat format = WeightFormat::kBf16;
  // For a matrix that is stored with others, one below another, under one name.
  struct Fused {
    int first_row = 0;
    int all_rows = 0;
  };
  std::optional<Fused> fused;

  // `count` rows of this matrix, from `first` on, as a matrix of their own.
  TensorInfo Part(int first, int count) const {
    return {name, kind, count, columns, format, Fused{first, rows}};
  }
  // All that is stored under the name.
  TensorInfo Stored() const {
    return {name, kind, fused ? fused->all_rows : rows, columns, format};
  }
};

// A rectangle of a stored tensor.
struct TensorWindow {
  TensorInfo tensor;
  Range rows;
  Range columns;
};

// How the experts of a stack lie: see stacked_experts.h.
enum class StackOrder { kInTurn, kInterleaved };

// Matrices, or biases, that a checkpoint may hold as one tensor for `count` experts instead.
struct TensorStack {
  std::string name;
  int count = 0;
  std::vector<TensorInfo> matrices;  // In the stack's order. All have one shape.
  StackOrder order = StackOrder::kInTurn;
};

// It leaves out the scales of quantised tensors.
struct TensorList {
  std::vector<TensorInfo> tensors;
  std::vector<TensorStack> stacks;

  void Add(std::initializer_list<TensorInfo> more) {
    for (const TensorInfo& tensor : more) {
      if (!tensor.fused || tensor.fused->first_row == 0) tensors.push_back(tensor.Stored());
    }
  }
};

}  // namespace reprise
