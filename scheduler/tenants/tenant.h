#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace reprise {

// One entry of the tenants file. Without that file, everyone is the admin "default".
struct Tenant {
  std::string name;
  double weight = 1;  // Its share of a busy fleet, against other tenants' weights.
  bool admin = false;
  std::optional<int> max_concurrent;  // Requests open at once.
  std::optional<int> max_queued;      // Overrides --max-queued.
  std::optional<int64_t> tokens_per_minute;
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
  std::string key_hash;  // Empty where no key is needed.
  std::string trace_id;  // 32 hex digits, or empty.
  // Requests of a tenant with equal hints prefer one worker. It never changes an answer.
  std::string routing_hint;
  Siblings siblings;
};

}  // namespace reprise
