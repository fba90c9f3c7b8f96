// The pickle in which torch.save describes a state dict. It is read as data, and nothing is run.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "common/base/status.h"
#include "common/checkpoint/safetensors.h"

namespace reprise {

struct PickledTensor {
  std::string_view storage;  // The key of the storage that it is a view of.
  int64_t storage_bytes = 0;
  StoredTensor view;  // Lies within the storage, from whose start its offset counts.
};

using PickledTensors = std::map<std::string_view, PickledTensor>;

// The result points into `pickle`, and its text is valid UTF-8. Time and memory are in proportion
// to the pickle's size. UNIMPLEMENTED names whatever is not part of a dict of contiguous tensors,
// and DATA_LOSS any damage.
StatusOr<PickledTensors> ParseStateDict(std::string_view pickle);

}  // namespace reprise
