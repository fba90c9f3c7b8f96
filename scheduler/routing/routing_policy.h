#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace reprise {

enum class RoutingPolicy {
  kPrefix,         // The longest prefix, weighed against load.
  kLongestPrefix,  // Load only breaks ties.
  kRoundRobin,
};

// As a flag: prefix, longest-prefix or round-robin.
bool AbslParseFlag(absl::string_view text, RoutingPolicy* policy, std::string* error);
std::string AbslUnparseFlag(RoutingPolicy policy);

}  // namespace reprise
