#pragma once

#include <string>

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"
#include "worker/model/weights/named_format.h"

namespace reprise {

// From config.json, or else from one of kQuantizationFileNames. UNIMPLEMENTED names any format that
// cannot be read, and its file.
StatusOr<NamedFormat> ReadNamedFormat(const ModelFiles& files);

// All of `named` that decides random weights.
std::string DescribeForFingerprint(const NamedFormat& named);

}  // namespace reprise
