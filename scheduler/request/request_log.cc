#include "scheduler/request/request_log.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/fault.h"
#include "common/base/log.h"

namespace reprise {
namespace {

constexpr size_t kLongestLoggedName = 256;
// Of a key's hash: enough to find it in the tenants file.
constexpr size_t kLoggedHashDigits = 12;
// Refusals logged in a second.
constexpr int kRationOfATenant = 100;
constexpr int kRationOfStrangers = 10;

// A message about what a request holds may quote it, so of those only the field is given.
std::string LoggedCause(const Status& outcome) {
  const bool is_about_service = absl::IsResourceExhausted(outcome) ||
                                absl::IsUnavailable(outcome) || absl::IsPermissionDenied(outcome) ||
                                absl::IsUnauthenticated(outcome);
  if (is_about_service) return std::string(MessageOf(outcome));
  if (ReasonOf(outcome) == Reason::kContextFull) return "the prompt fills the context";
  const std::optional<std::string> field = FieldOf(outcome);
  return field ? "bad field " + field->substr(0, kLongestLoggedName) : "";
}

void WriteLine(const RequestRecord& record) {
  const Caller& caller = record.caller;
  // A stage that the request never finished lasted to its end.
  const auto ms_until = [&](std::optional<absl::Time> time) {
    return absl::ToInt64Milliseconds(time.value_or(record.ended_at) - record.arrived_at);
  };
  LogInfo("request",
          {{"request_id", record.id},
           {"client_request_id", caller.request_id},
           {"trace_id", caller.trace_id},
           {"tenant", caller.tenant ? caller.tenant->name : ""},
           {"key_sha256", caller.key_hash.substr(0, kLoggedHashDigits)},
           {"user", record.user.substr(0, kLongestLoggedName)},
           {"conversation_id", record.conversation_id.substr(0, kLongestLoggedName)},
           {"choice_index", record.choice_index},
           {"model",
            record.model.empty() ? record.asked_model.substr(0, kLongestLoggedName) : record.model},
           {"fingerprint", record.fingerprint},
           {"code", absl::StatusCodeToString(record.outcome.code())},
           {"cause", LoggedCause(record.outcome)},
           {"finish_reason", record.finish_reason},
           {"worker", record.worker},
           {"failovers", record.failovers},
           {"prompt_tokens", record.usage.prompt_tokens},
           {"cached_tokens", record.usage.cached_tokens},
           {"completion_tokens", record.usage.completion_tokens},
           {"queue_ms", ms_until(record.admitted_at)},
           {"first_token_ms", record.first_token_at ? ms_until(record.first_token_at) : 0},
           {"total_ms", ms_until(record.ended_at)}});
}

}  // namespace

void RequestLog::Note(const RequestRecord& record) {
  metrics_.CountRequest(record.caller.tenant->name, std::string(record.model),
                        absl::StatusCodeToString(record.outcome.code()), record.usage);
  if (!record.admitted_at && !IsWithinRation(record.caller.tenant->name, kRationOfATenant)) return;
  WriteLine(record);
  if (!record.id.empty()) spans_.Add(record);
}

void RequestLog::NoteRefusal(const Caller& caller, const Status& error) {
  if (absl::IsUnauthenticated(error)) metrics_.CountUnauthenticated();
  Note({.caller = caller, .outcome = error});
}

void RequestLog::NoteUnauthenticated(const Caller& stranger, const Status& error) {
  metrics_.CountUnauthenticated();
  if (IsWithinRation("", kRationOfStrangers)) WriteLine({.caller = stranger, .outcome = error});
}

bool RequestLog::IsWithinRation(const std::string& tenant, int most) {
  absl::MutexLock lock(&mutex_);
  const int64_t second = absl::ToUnixSeconds(absl::Now());
  if (std::exchange(second_, second) != second) refusals_in_second_.clear();
  return refusals_in_second_[tenant]++ < most;
}

}  // namespace reprise
