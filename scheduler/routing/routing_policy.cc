#include "scheduler/routing/routing_policy.h"

#include <algorithm>
#include <array>

namespace reprise {
namespace {

// In the enumeration's order.
constexpr std::array<absl::string_view, 3> kPolicyNames = {"prefix", "longest-prefix",
                                                           "round-robin"};

}  // namespace

bool AbslParseFlag(absl::string_view text, RoutingPolicy* policy, std::string* error) {
  const auto* const found = std::ranges::find(kPolicyNames, text);
  if (found == kPolicyNames.end()) {
    *error = "expected prefix, longest-prefix or round-robin";
    return false;
  }
  *policy = static_cast<RoutingPolicy>(found - kPolicyNames.begin());
  return true;
}

std::string AbslUnparseFlag(RoutingPolicy policy) {
  return std::string(kPolicyNames.at(static_cast<size_t>(policy)));
}

}  // namespace reprise
