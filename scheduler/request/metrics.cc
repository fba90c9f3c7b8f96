#include "scheduler/request/metrics.h"

#include <algorithm>
#include <array>
#include <vector>

#include "common/base/escape.h"
#include "common/metrics/registry.h"

namespace reprise {
namespace {

prometheus::Labels LabelsOf(const std::string& tenant, const std::string& model) {
  return {{"tenant", EscapeControls(tenant)}, {"model", EscapeControls(model)}};
}

void HideTenants(prometheus::MetricFamily& family) {
  using prometheus::ClientMetric;
  std::vector<ClientMetric>& series = family.metric;
  if (series.empty() ||
      std::ranges::count(series[0].label, "tenant", &ClientMetric::Label::name) == 0) {
    return;
  }
  if (family.type != prometheus::MetricType::Histogram) return series.clear();
  ClientMetric::Histogram& pooled = series[0].histogram;
  for (const ClientMetric& other : std::span(series).subspan(1)) {
    pooled.sample_count += other.histogram.sample_count;
    pooled.sample_sum += other.histogram.sample_sum;
    for (size_t i = 0; i < pooled.bucket.size(); ++i) {
      pooled.bucket[i].cumulative_count += other.histogram.bucket[i].cumulative_count;
    }
  }
  series.resize(1);
  series[0].label.clear();
}

}  // namespace

struct Metrics::Series : MetricRegistry {
  Series() : MetricRegistry("reprise_scheduler_") {}

  Counters& requests = Count("requests_total", "Requests that have ended or were refused.");
  Counters& prompt_tokens = Count("prompt_tokens_total", "Prompt tokens of admitted requests.");
  Counters& cached_tokens = Count("cached_tokens_total", "Prompt tokens that were reused.");
  Counters& completion_tokens = Count("completion_tokens_total", "Tokens generated.");
  prometheus::Counter& unauthenticated =
      Count("unauthenticated_total", "Calls with no key or a wrong one.").Add({});
  prometheus::Counter& failovers =
      Count("failovers_total", "Requests that were moved off a worker.").Add({});
  prometheus::Counter& warm_ups =
      Count("warm_ups_total", "Prefixes that workers were asked to warm ahead.").Add({});
  prometheus::Counter& dropped_spans =
      Count("spans_dropped_total", "Spans that did not reach the collector.").Add({});
  prometheus::Counter& dropped_receipts =
      Count("receipts_dropped_total", "Receipts that did not reach their file.").Add({});
  Counters& audits = Count("audits_total", "Replies that were drawn for an audit, by outcome.");
  const std::array<prometheus::Counter*, 3> audits_by_outcome = {
      &audits.Add({{"outcome", "held"}}), &audits.Add({{"outcome", "mismatch"}}),
      &audits.Add({{"outcome", "skipped"}})};
  prometheus::Counter& faulty_workers =
      Count("faulty_workers_total", "Orders to drain a worker that an audit found faulty.").Add({});
  prometheus::Counter& recalls =
      Count("kv_recalls_total", "Orders to drop all cached KV, after an audit.").Add({});

  Histograms& queue_time = Times("queue_seconds", "From arrival to admission.");
  Histograms& time_to_first_token =
      Times("time_to_first_token_seconds", "From arrival to the first token.");
  Histograms& time_between_tokens =
      Times("time_between_tokens_seconds", "From one token of a reply to the next.");

  Gauges& tenant_weight = Gauge("tenant_weight", "A tenant's share of a busy fleet.");
  Gauges& tenant_waiting =
      Gauge("tenant_requests_waiting", "A tenant's requests that have yet to reach a worker.");
  Gauges& tenant_running = Gauge("tenant_requests_running", "A tenant's other open requests.");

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

void Metrics::CountRequest(const std::string& tenant, const std::string& model,
                           const std::string& code, const Usage& usage) {
  const prometheus::Labels labels = LabelsOf(tenant, model);
  prometheus::Labels with_code = labels;
  with_code.emplace("code", code);
  series_->requests.Add(with_code).Increment();
  if (model.empty()) return;
  const auto add = [&](Series::Counters& counters, int64_t tokens) {
    counters.Add(labels).Increment(static_cast<double>(tokens));
  };
  add(series_->prompt_tokens, usage.prompt_tokens);
  add(series_->cached_tokens, usage.cached_tokens);
  add(series_->completion_tokens, usage.completion_tokens);
}

void Metrics::CountUnauthenticated() { series_->unauthenticated.Increment(); }
void Metrics::CountFailover() { series_->failovers.Increment(); }
void Metrics::CountWarmUp() { series_->warm_ups.Increment(); }
void Metrics::CountFaultyWorker() { series_->faulty_workers.Increment(); }
void Metrics::CountRecall() { series_->recalls.Increment(); }
void Metrics::CountDroppedReceipt() { series_->dropped_receipts.Increment(); }

void Metrics::CountAudit(Audit outcome) {
  series_->audits_by_outcome[static_cast<int>(outcome)]->Increment();
}

void Metrics::SetTenantsFileRejected(bool rejected) {
  series_->tenants_file_rejected.Set(rejected ? 1 : 0);
}

void Metrics::CountDroppedSpans(int64_t spans) {
  series_->dropped_spans.Increment(static_cast<double>(spans));
}

Metrics::Latencies Metrics::LatenciesOf(const std::string& tenant, const std::string& model) {
  const prometheus::Labels labels = LabelsOf(tenant, model);
  Latencies latencies;
  latencies.queue_time_ = &Series::TimeIn(series_->queue_time, labels);
  latencies.time_to_first_token_ = &Series::TimeIn(series_->time_to_first_token, labels);
  latencies.time_between_tokens_ = &Series::TimeIn(series_->time_between_tokens, labels);
  return latencies;
}

void Metrics::Latencies::ObserveQueueTime(absl::Duration time) const {
  queue_time_->Observe(absl::ToDoubleSeconds(time));
}

void Metrics::Latencies::ObserveTimeToFirstToken(absl::Duration time) const {
  time_to_first_token_->Observe(absl::ToDoubleSeconds(time));
}

void Metrics::Latencies::ObserveTimeBetweenTokens(absl::Duration time) const {
  time_between_tokens_->Observe(absl::ToDoubleSeconds(time));
}

std::string Metrics::Text(const State& state, bool names_tenants) {
  const v1::ListWorkersResponse& fleet = state.fleet;
  using v1::WorkerStatus;
  const auto total = [&](auto field) {
    double sum = 0;
    for (const WorkerStatus& worker : fleet.workers()) {
      sum += static_cast<double>((worker.*field)());
    }
    return sum;
  };
  for (const auto& [kind, name] : {std::pair(v1::WORKER_STATE_READY, "ready"),
                                   std::pair(v1::WORKER_STATE_DRAINING, "draining"),
                                   std::pair(v1::WORKER_STATE_UNREACHABLE, "unreachable")}) {
    const auto count = std::ranges::count(fleet.workers(), kind, &WorkerStatus::state);
    series_->workers.Add({{"state", name}}).Set(static_cast<double>(count));
  }
  series_->ready.Set(state.ready ? 1 : 0);
  series_->waiting.Set(fleet.queued());
  series_->running.Set(total(&WorkerStatus::in_flight));
  series_->kv_usage.Set(total(&WorkerStatus::kv_active_tokens) /
                        std::max(1.0, total(&WorkerStatus::kv_capacity_tokens)));
  series_->indexed_tokens.Set(total(&WorkerStatus::kv_cached_tokens));
  series_->conversations.Set(total(&WorkerStatus::conversations));
  for (const Quotas::Load& load : state.tenants) {
    const prometheus::Labels labels = {{"tenant", EscapeControls(load.tenant)}};
    series_->tenant_weight.Add(labels).Set(load.weight);
    series_->tenant_waiting.Add(labels).Set(load.queued);
    series_->tenant_running.Add(labels).Set(load.open - load.queued);
  }

  std::vector<prometheus::MetricFamily> families = series_->Collect();
  if (!names_tenants) std::ranges::for_each(families, HideTenants);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace reprise
