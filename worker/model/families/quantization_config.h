#pragma once

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"
#include "kernels/contract/weight.h"

namespace reprise {

// The format that a model's text files name for its matrices. Random weights are drawn in it. In a
// stored checkpoint, each tensor's own type decides.
struct NamedFormat {
  WeightFormat format = WeightFormat::kBf16;
  bool named_apart = false;  // In one of kQuantizationFileNames, which no fingerprint covers.
};

// UNIMPLEMENTED names any other format, and its file.
StatusOr<NamedFormat> ReadNamedFormat(const ModelFiles& files);

}  // namespace reprise
