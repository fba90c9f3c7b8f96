#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

using AdapterNames = std::set<std::string, std::less<>>;

// One entry of the tenants file. Without that file, everyone is the admin "default".
struct Tenant {
  std::string name;
  double weight = 1;  // Its share of a busy fleet, against other tenants' weights.
  bool admin = false;
  std::optional<int> max_concurrent;  // Requests open at once.
  std::optional<int> max_queued;      // Overrides --max-queued.
  std::optional<int64_t> tokens_per_minute;
  std::optional<int64_t> requests_per_minute;
  std::optional<int> max_tokens;                   // Of one reply.
  std::optional<std::vector<std::string>> models;  // Names or aliases.
  AdapterNames adapters;
  // The `adapters` of all tenants together. May be null.
  std::shared_ptr<const AdapterNames> private_adapters;

  // True of every name if it has no list.
  bool Lists(std::string_view model) const {
    return !models || std::ranges::find(*models, model) != models->end();
  }
  // One that `is_private` is so whether or not any tenant lists it now.
  bool MayUseAdapter(std::string_view adapter, bool is_private) const {
    if (adapters.contains(adapter)) return true;
    if (is_private) return false;
    return Lists(adapter) && (private_adapters == nullptr || !private_adapters->contains(adapter));
  }
};

// A request's place among the choices of one call, which its quotas admit as a whole.
struct Siblings {
  int to_follow = 0;      // For the first choice: how many more will be made once it has started.
  bool is_later = false;  // The first has been admitted.
  bool shares_prompt = false;  // For a later one: the first has paid for the prompt.
};

// Who makes a request.
struct Caller {
  std::shared_ptr<const Tenant> tenant;
  std::string key_hash;        // Empty where no key is needed.
  std::string trace_id;        // 32 hex digits, or empty.
  std::string parent_span_id;  // 16 hex digits, with a trace id.
  bool is_sampled = true;      // False if the caller does not record its trace.
  std::string request_id;      // The caller's own name for the request, if any.
  // Requests of a tenant with equal hints prefer one worker. It never changes an answer.
  std::string routing_hint;
  Siblings siblings;
};

}  // namespace reprise
