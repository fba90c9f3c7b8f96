#include "scheduler/fleet/capabilities.h"

namespace reprise {
namespace {

static_assert(static_cast<size_t>(v1::Capability_MAX) < Capabilities().size());

struct Requirement {
  v1::Capability capability;
  std::string_view clients_field;
  bool (*applies_to)(const v1::WorkerGenerateRequest&);
};

constexpr Requirement kRequirements[] = {
    {v1::CAPABILITY_MEMORY_ONLY, "prompt_cache_retention",
     [](const v1::WorkerGenerateRequest& request) { return request.memory_only(); }},
    {v1::CAPABILITY_GRAMMAR, "constraint",
     [](const v1::WorkerGenerateRequest& request) { return !request.grammar().empty(); }},
    {v1::CAPABILITY_MIN_TOKENS, "min_tokens",
     [](const v1::WorkerGenerateRequest& request) { return request.min_tokens() > 0; }},
    {v1::CAPABILITY_THINKING_BUDGET, "thinking_token_budget",
     [](const v1::WorkerGenerateRequest& request) { return request.has_thinking_budget(); }},
    {v1::CAPABILITY_SCORING, "scoring (prompt_logprobs, Score or Replay)",
     [](const v1::WorkerGenerateRequest& request) {
       return request.score_from() > 0 || request.has_check_from();
     }},
    {v1::CAPABILITY_ADAPTERS, "the version of the adapter that `model` named",
     [](const v1::WorkerGenerateRequest& request) { return !request.adapter().empty(); }},
};

}  // namespace

Capabilities CapabilitiesOf(const v1::WorkerDescription& worker) {
  Capabilities known;
  for (const int capability : worker.capabilities()) {
    if (v1::Capability_IsValid(capability)) known.set(capability);
  }
  return known;
}

Capabilities CapabilitiesNeededBy(const v1::WorkerGenerateRequest& request) {
  Capabilities needed;
  for (const Requirement& requirement : kRequirements) {
    if (requirement.applies_to(request)) needed.set(requirement.capability);
  }
  return needed;
}

std::vector<std::string_view> FieldsThatNeed(Capabilities capabilities) {
  std::vector<std::string_view> fields;
  for (const Requirement& requirement : kRequirements) {
    if (capabilities.test(requirement.capability)) fields.push_back(requirement.clients_field);
  }
  return fields;
}

}  // namespace reprise
