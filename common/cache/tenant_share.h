// How tenants are named in a cache, and how its slots divide among them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/sha256.h"

namespace reprise {

// Stands for a tenant's name beside each of its chunks.
enum class TenantTag : uint64_t {};
using TenantSet = absl::flat_hash_set<TenantTag>;

inline TenantTag TagOf(std::string_view tenant) {
  TenantTag tag{};
  std::memcpy(&tag, Sha256().Add(tenant).Finish().data(), sizeof tag);
  return tag;
}

// Says whether a name is that of one of `tenants`, which outlive it. It hashes each name once.
inline auto NamesOf(const TenantSet& tenants) {
  return [&tenants,
          known = absl::flat_hash_map<std::string, bool>()](const std::string& name) mutable {
    const auto [answer, is_new] = known.try_emplace(name);
    if (is_new) answer->second = tenants.contains(TagOf(name));
    return answer->second;
  };
}

// The tenant for which something is held.
struct Owner {
  TenantTag tenant{};
  float weight = 1;  // Positive.
};

// `weight` is as in the tenants file. One that is not positive counts as 1.
inline float OwnerWeight(double weight) {
  constexpr double kMost = 1e30;  // Within a float's range, as is its inverse.
  return weight > 0 ? static_cast<float>(std::clamp(weight, 1 / kMost, kMost)) : 1;
}

// A tenant's part of a worker's slots, rounded down, among tenants of `total_weight`, its own
// included.
inline int WholeShareOfSlots(int slots, double weight, double total_weight) {
  constexpr double kRoundingSlack = 1e-4;
  return static_cast<int>(slots * (weight / total_weight) + kRoundingSlack);
}

// The slots for which a worker makes room. Only for a whole share does it take one that is due by
// rounding up. Schedulers must agree, since they send requests to full workers by it.
inline int ShareOfSlots(int slots, double weight, double total_weight) {
  return std::max(1, WholeShareOfSlots(slots, weight, total_weight));
}

}  // namespace reprise
