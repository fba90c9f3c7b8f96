#include "scheduler/request/metrics.h"

#include <algorithm>

#include "common/base/escape.h"
#include "common/metrics/registry.h"

namespace reprise {

struct Metrics::Series : MetricRegistry {
  Series() : MetricRegistry("reprise_scheduler_") {}

  Counters& requests = Count("requests_total", "Generate requests that have ended.");
  Counters& prompt_tokens = Count("prompt_tokens_total", "Prompt tokens of admitted requests.");
  Counters& cached_tokens = Count("cached_tokens_total", "Prompt tokens that were reused.");
  Counters& completion_tokens = Count("completion_tokens_total", "Tokens generated.");
  prometheus::Counter& unauthenticated =
      Count("unauthenticated_total", "Calls with no key or a wrong one.").Add({});
  prometheus::Counter& failovers =
      Count("failovers_total", "Requests that were moved off a worker.").Add({});
  prometheus::Counter& warm_ups =
      Count("warm_ups_total", "Prefixes that workers were asked to warm ahead.").Add({});

  prometheus::Histogram& queue_time = Time("queue_seconds", "From arrival to admission.");
  prometheus::Histogram& time_to_first_token =
      Time("time_to_first_token_seconds", "From arrival to the first token.");
  prometheus::Histogram& time_between_tokens =
      Time("time_between_tokens_seconds", "From one token of a reply to the next.");

  Gauges& workers = Gauge("workers", "Workers that are dialled, by state.");
  prometheus::Gauge& ready = Gauge("ready", "1 if requests are taken.").Add({});
  prometheus::Gauge& waiting = Gauge("requests_waiting", "Requests that wait for a slot.").Add({});
  prometheus::Gauge& running = Gauge("requests_running", "Requests on workers.").Add({});
  prometheus::Gauge& kv_usage =
      Gauge("kv_usage_ratio", "The part of all workers' KV that running requests hold.").Add({});
  prometheus::Gauge& indexed_tokens =
      Gauge("indexed_tokens", "Tokens in the chunks that workers offer for reuse.").Add({});
  prometheus::Gauge& conversations = Gauge("conversations", "Conversation records.").Add({});
  prometheus::Gauge& tenants_file_rejected =
      Gauge("tenants_file_rejected", "1 while the tenants file is invalid or unreadable.").Add({});
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {}
Metrics::~Metrics() = default;

void Metrics::CountRequest(const std::string& tenant, const std::string& code, const Usage& usage) {
  const std::string label = EscapeControls(tenant);
  series_->requests.Add({{"tenant", label}, {"code", code}}).Increment();
  const auto add = [&](Series::Counters& counters, int64_t tokens) {
    counters.Add({{"tenant", label}}).Increment(static_cast<double>(tokens));
  };
  add(series_->prompt_tokens, usage.prompt_tokens);
  add(series_->cached_tokens, usage.cached_tokens);
  add(series_->completion_tokens, usage.completion_tokens);
}

void Metrics::CountUnauthenticated() { series_->unauthenticated.Increment(); }
void Metrics::CountFailover() { series_->failovers.Increment(); }
void Metrics::CountWarmUp() { series_->warm_ups.Increment(); }

void Metrics::SetTenantsFileRejected(bool rejected) {
  series_->tenants_file_rejected.Set(rejected ? 1 : 0);
}

void Metrics::ObserveQueueTime(absl::Duration time) {
  series_->queue_time.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::ObserveTimeToFirstToken(absl::Duration time) {
  series_->time_to_first_token.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::ObserveTimeBetweenTokens(absl::Duration time) {
  series_->time_between_tokens.Observe(absl::ToDoubleSeconds(time));
}

std::string Metrics::Text(const v1::ListWorkersResponse& fleet, bool ready) {
  using v1::WorkerStatus;
  const auto total = [&](auto field) {
    double sum = 0;
    for (const WorkerStatus& worker : fleet.workers()) {
      sum += static_cast<double>((worker.*field)());
    }
    return sum;
  };
  for (const auto& [state, name] : {std::pair(v1::WORKER_STATE_READY, "ready"),
                                    std::pair(v1::WORKER_STATE_DRAINING, "draining"),
                                    std::pair(v1::WORKER_STATE_UNREACHABLE, "unreachable")}) {
    const auto count = std::ranges::count(fleet.workers(), state, &WorkerStatus::state);
    series_->workers.Add({{"state", name}}).Set(static_cast<double>(count));
  }
  series_->ready.Set(ready ? 1 : 0);
  series_->waiting.Set(fleet.queued());
  series_->running.Set(total(&WorkerStatus::in_flight));
  series_->kv_usage.Set(total(&WorkerStatus::kv_active_tokens) /
                        std::max(1.0, total(&WorkerStatus::kv_capacity_tokens)));
  series_->indexed_tokens.Set(total(&WorkerStatus::kv_cached_tokens));
  series_->conversations.Set(total(&WorkerStatus::conversations));
  return series_->Text();
}

}  // namespace reprise
