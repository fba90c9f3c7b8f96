#include "cli/bench/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/terminal.h"
#include "common/base/json.h"

namespace reprise::cli {
namespace {

struct Latency {
  const char* key;
  const char* label;
  std::vector<float> Measurements::* samples;
};
constexpr Latency kLatencies[] = {
    {"ttft_ms", "time to first token", &Measurements::first_token_ms},
    {"tbt_ms", "time between tokens", &Measurements::between_tokens_ms},
    {"request_ms", "whole request", &Measurements::request_ms}};

// The mean and the nearest-rank percentiles, by name. Nothing if there are no samples.
std::vector<std::pair<const char*, double>> Summarize(std::vector<float> samples) {
  if (samples.empty()) return {};
  std::ranges::sort(samples);
  const auto percentile = [&](size_t p) { return samples[(p * samples.size() + 99) / 100 - 1]; };
  return {{"mean", std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size()},
          {"p50", percentile(50)},
          {"p90", percentile(90)},
          {"p99", percentile(99)},
          {"max", percentile(100)}};
}

double PerSecond(int64_t count, const Measurements& run) {
  return count / absl::ToDoubleSeconds(run.duration);
}

double ReuseOf(const Measurements& run) {
  return static_cast<double>(run.cached_tokens) / std::max<int64_t>(run.prompt_tokens, 1);
}

}  // namespace

std::string ReportAsText(const Measurements& run, int too_long) {
  std::string text =
      fmt::format("{} requests in {}", FormatCount(run.requests), FormatTime(run.duration));
  if (run.failed > 0) text += Styled(Style::kRed, fmt::format(", of which {} failed", run.failed));
  if (too_long > 0) text += fmt::format("; {} more would not fit the context", too_long);

  Table times({"", ">mean", ">p50", ">p90", ">p99", ">max"});
  for (const Latency& latency : kLatencies) {
    std::vector<std::string> row = {latency.label};
    for (const auto& [name, ms] : Summarize(run.*latency.samples)) {
      row.push_back(FormatTime(absl::Milliseconds(ms)));
    }
    times.AddRow(std::move(row));
  }
  Table totals({"", ">total", ">per second"});
  for (const auto& [label, count] :
       {std::pair<const char*, int64_t>{"answered requests", run.requests - run.failed},
        {"prompt tokens", run.prompt_tokens},
        {"generated tokens", run.completion_tokens}}) {
    totals.AddRow({label, FormatCount(count), fmt::format("{:.1f}", PerSecond(count, run))});
  }
  return fmt::format(
      "{}\n\n{}\n{}\n{:.1f}% of prompt tokens were cached. Digest of all replies: {}\n", text,
      times.ToString(), totals.ToString(), 100 * ReuseOf(run), ShortHash(run.digest));
}

std::string ReportAsJson(const Measurements& run, int too_long) {
  Json report = {{"requests", run.requests},
                 {"failed", run.failed},
                 {"too_long", too_long},
                 {"duration_s", absl::ToDoubleSeconds(run.duration)},
                 {"prompt_tokens", run.prompt_tokens},
                 {"cached_tokens", run.cached_tokens},
                 {"completion_tokens", run.completion_tokens},
                 {"reuse", ReuseOf(run)},
                 {"requests_per_s", PerSecond(run.requests - run.failed, run)},
                 {"completion_tokens_per_s", PerSecond(run.completion_tokens, run)},
                 {"digest", run.digest}};
  for (const Latency& latency : kLatencies) {
    Json& summary = report[latency.key];
    for (const auto& [name, ms] : Summarize(run.*latency.samples)) summary[name] = ms;
  }
  return DumpJson(report) + '\n';
}

}  // namespace reprise::cli
