// The file that torch.save writes for a state dict.
#pragma once

#include <cstdint>

#include "common/base/status.h"
#include "common/checkpoint/safetensors.h"
#include "common/checkpoint/zip_directory.h"

namespace reprise {

// Every tensor lies within the file, and several may share bytes. Their content is not read.
// UNIMPLEMENTED names a form of the file that is not supported, and DATA_LOSS any damage.
StatusOr<Safetensors::Tensors> ListTorchTensors(const RangeReader& read, int64_t file_size);

}  // namespace reprise
