#include "worker/server/metrics.h"

#include <array>

#include "common/metrics/registry.h"

namespace reprise {
namespace {

void RaiseTo(prometheus::Counter& counter, int64_t total) {
  counter.Increment(static_cast<double>(total) - counter.Value());
}

}  // namespace

struct WorkerMetrics::Series : MetricRegistry {
  using Counter = prometheus::Counter;
  using Level = prometheus::Gauge;

  Series() : MetricRegistry("reprise_worker_") {}

  template <size_t kCount, typename T>
  static std::array<T*, kCount> ByTier(prometheus::Family<T>& family) {
    constexpr std::array<const char*, kChunkSources> kNames = {"device", "host", "disk", "peer"};
    std::array<T*, kCount> series{};
    for (size_t i = 0; i < kCount; ++i) series[i] = &family.Add({{"tier", kNames[i]}});
    return series;
  }

  Counters& requests = Count("requests_total", "Requests that have ended, by status.");
  Counter& prompt_tokens =
      Count("prompt_tokens_total", "Prompt tokens of admitted requests.").Add({});
  std::array<Counter*, kChunkSources> cached_tokens = ByTier<kChunkSources>(
      Count("cached_tokens_total", "Prompt tokens that were reused, by their tier."));
  Counter& completion_tokens = Count("completion_tokens_total", "Tokens generated.").Add({});
  Counter& steps = Count("steps_total", "Steps of the model.").Add({});
  Counters& rows = Count("rows_total", "Rows that steps computed, by phase.");
  Counter& prefill_rows = rows.Add({{"phase", "prefill"}});
  Counter& decode_rows = rows.Add({{"phase", "decode"}});
  Counter& preemptions = Count("preemptions_total", "Sequences that gave up their pages.").Add({});
  Counter& drafted = Count("drafted_tokens_total", "Drafts that were checked.").Add({});
  Counter& accepted = Count("accepted_tokens_total", "Drafts that were kept.").Add({});
  Counter& late_masks =
      Count("late_masks_total", "Rows that ran again because their mask was costly.").Add({});
  Counter& lost_evictions =
      Count("lost_evictions_total", "Evicted chunks for which the host had no slot.").Add({});
  Counters& disk_errors = Count("disk_errors_total", "Chunks that the disk lost or refused.");
  Counter& read_errors = disk_errors.Add({{"operation", "read"}});
  Counter& write_errors = disk_errors.Add({{"operation", "write"}});
  Counter& fetch_errors =
      Count("fetch_errors_total", "Chunks that a peer did not deliver.").Add({});
  Counter& adapter_page_ins =
      Count("adapter_page_ins_total", "Copies of an adapter to the device.").Add({});
  Counter& adapter_displacements =
      Count("adapter_displacements_total", "Adapters that left the device while still needed.")
          .Add({});

  prometheus::Histogram& queue_time = Time("queue_seconds", "From arrival to admission.");
  prometheus::Histogram& time_to_first_token =
      Time("time_to_first_token_seconds", "From arrival to the first token.");
  prometheus::Histogram& time_between_tokens =
      Time("time_between_tokens_seconds", "From one token of a reply to the next.");

  Level& ready = Gauge("ready", "1 if requests are taken.").Add({});
  Level& waiting = Gauge("requests_waiting", "Requests that wait for a slot or pages.").Add({});
  Level& running = Gauge("requests_running", "Requests that hold pages.").Add({});
  Level& backlog = Gauge("backlog_tokens", "Prompt tokens still to be computed.").Add({});
  Level& kv_usage = Gauge("kv_usage_ratio", "The part of the device's KV that is held.").Add({});
  Level& kv_capacity = Gauge("kv_capacity_tokens", "The device's KV.").Add({});
  std::array<Level*, kTiers> kv_stored =
      ByTier<kTiers>(Gauge("kv_stored_tokens", "Tokens in the chunks of each tier."));
  Level& adapters_loaded = Gauge("adapters_loaded", "Adapters that the worker serves.").Add({});
  Level& adapters_resident = Gauge("adapters_resident", "Adapters on the device.").Add({});
  Level& adapter_bytes = Gauge("adapter_resident_bytes", "What those take of a device.").Add({});
  Level& adapter_capacity =
      Gauge("adapter_capacity_bytes", "A device's room for adapters.").Add({});
};

WorkerMetrics::WorkerMetrics() : series_(std::make_unique<Series>()) {}
WorkerMetrics::~WorkerMetrics() = default;

void WorkerMetrics::SetCapacity(int pages, const CacheGrid& grid, int64_t adapter_bytes) {
  reported_at_ = std::chrono::steady_clock::now();
  tokens_in_page_ = static_cast<double>(grid.chunk_tokens) / grid.tables();
  series_->kv_capacity.Set(pages * tokens_in_page_);
  series_->adapter_capacity.Set(adapter_bytes);
}

void WorkerMetrics::Observe(const Report& report) {
  reported_at_ = std::chrono::steady_clock::now();
  Series& series = *series_;
  const EngineCounters& totals = report.counters;
  RaiseTo(series.prompt_tokens, totals.prompt_tokens);
  for (int tier = 0; tier < kChunkSources; ++tier) {
    RaiseTo(*series.cached_tokens[tier], totals.cached_tokens[tier]);
  }
  RaiseTo(series.steps, totals.steps);
  RaiseTo(series.prefill_rows, totals.prefill_rows);
  RaiseTo(series.decode_rows, totals.decode_rows);
  RaiseTo(series.preemptions, totals.preemptions);
  RaiseTo(series.drafted, totals.drafted_tokens);
  RaiseTo(series.accepted, totals.accepted_tokens);
  RaiseTo(series.late_masks, totals.late_masks);
  RaiseTo(series.lost_evictions, totals.tiers.lost_evictions);
  RaiseTo(series.read_errors, totals.tiers.read_errors);
  RaiseTo(series.write_errors, totals.tiers.write_errors);
  RaiseTo(series.fetch_errors, totals.tiers.fetch_errors);

  for (const Update& update : report.updates)
    series.completion_tokens.Increment(update.picks.size());
  for (const CacheChange& change : report.cache_changes) {
    prometheus::Gauge& stored = *series.kv_stored[static_cast<int>(change.tier)];
    stored.Increment(change.stored ? tokens_in_page_ : -tokens_in_page_);
  }
  series.waiting.Set(report.load.waiting);
  series.running.Set(report.load.running);
  series.backlog.Set(report.load.backlog_tokens);
  series.kv_usage.Set(report.load.active_tokens / series.kv_capacity.Value());
}

absl::Duration WorkerMetrics::SinceLastReport() const {
  return absl::FromChrono(std::chrono::steady_clock::now() - reported_at_.load());
}

void WorkerMetrics::ObserveAdapters(const AdapterMeter& meter) {
  RaiseTo(series_->adapter_page_ins, meter.page_ins);
  RaiseTo(series_->adapter_displacements, meter.displacements);
  series_->adapters_resident.Set(meter.resident);
  series_->adapter_bytes.Set(meter.resident_bytes);
}

void WorkerMetrics::SetAdaptersLoaded(int count) { series_->adapters_loaded.Set(count); }

void WorkerMetrics::SetReady(bool ready) { series_->ready.Set(ready ? 1 : 0); }
bool WorkerMetrics::ready() const { return series_->ready.Value() != 0; }

void WorkerMetrics::CountRequest(absl::StatusCode code) {
  series_->requests.Add({{"code", absl::StatusCodeToString(code)}}).Increment();
}

void WorkerMetrics::ObserveQueueTime(absl::Duration time) {
  series_->queue_time.Observe(absl::ToDoubleSeconds(time));
}

void WorkerMetrics::ObserveTimeToFirstToken(absl::Duration time) {
  series_->time_to_first_token.Observe(absl::ToDoubleSeconds(time));
}

void WorkerMetrics::ObserveTimeBetweenTokens(absl::Duration time) {
  series_->time_between_tokens.Observe(absl::ToDoubleSeconds(time));
}

std::string WorkerMetrics::Text() const { return series_->Text(); }

}  // namespace reprise
