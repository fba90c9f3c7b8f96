#pragma once

#include <cstddef>
#include <string>

#include "common/base/status.h"

namespace reprise {

inline constexpr size_t kLongestCorsOrigin = 512;

// An entry of --cors-origins as a browser would send it: in lower case, with no final slash and no
// default port. "*" stays as it is. Anything but a scheme, a host and a port is INVALID_ARGUMENT.
StatusOr<std::string> ReadCorsOrigin(const std::string& typed);

}  // namespace reprise
