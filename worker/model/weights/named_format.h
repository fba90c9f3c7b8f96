#pragma once

#include <functional>
#include <map>
#include <string>

#include "kernels/contract/weight.h"

namespace reprise {

// The format that a model's text files name for its matrices. Random weights are drawn in it. In a
// stored checkpoint, each tensor's own type decides.
struct NamedFormat {
  WeightFormat format = WeightFormat::kBf16;
  int int4_block = kMostInt4Block;
  // In place of `format`, that of all matrices within a module, such as "model.layers.3.mlp".
  std::map<std::string, WeightFormat, std::less<>> by_module;
  bool named_apart = false;  // In one of kQuantizationFileNames, which no fingerprint covers.
};

}  // namespace reprise
