// The one way that JSON enters and leaves Reprise. This header only declares the type; include
// <nlohmann/json.hpp> in the source files that look inside a value.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace reprise {

// Keeps keys in the order given, which chat templates can see. Finding a key takes linear time.
using Json = nlohmann::ordered_json;

inline constexpr int kDefaultJsonDepth = 64;

// Parses `text`, with or without a byte-order mark, in time linear in its size. Of two equal keys
// the later value wins. Bad syntax or UTF-8, nesting past `max_depth`, or more than `max_values`
// is INVALID_ARGUMENT. Bound the values of a client's text: one can take 30 times its bytes.
StatusOr<Json> ParseJson(std::string_view text, int max_depth = kDefaultJsonDepth,
                         size_t max_values = SIZE_MAX);

// Compact text. Bytes that are not UTF-8 become U+FFFD.
std::string DumpJson(const Json& value);

}  // namespace reprise
