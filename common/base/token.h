#pragma once

#include <cstdint>

namespace reprise {

// An index into a model's vocabulary.
using TokenId = int32_t;

}  // namespace reprise
