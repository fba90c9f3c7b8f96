#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/flags/flag_set.h"
#include "scheduler/simulation/simulator.h"

#include <fmt/ranges.h>

namespace reprise::cli {
namespace {

constexpr int kMostSimulatedWorkers = 100'000;
constexpr int64_t kUnboundedTokens = int64_t{1} << 40;

struct SimulateOptions {
  std::filesystem::path trace;
  SimulatedFleet fleet;
  bool json = false;
};

SimulateOptions ParseSimulateFlags(Arguments arguments) {
  SimulateOptions options;
  SimulatedFleet& fleet = options.fleet;
  FlagSet flags("reprise simulate", "Replays a trace through the real routing and eviction code.");
  flags.Add("trace", &options.trace, "Requests in Mooncake's format");
  flags.Add("workers", &fleet.workers, "How many workers");
  flags.Add("kv-cache-tokens", &fleet.kv_cache_tokens, "The cache on each worker's device");
  flags.Add("kv-host-tokens", &fleet.kv_host_tokens, "The host tier of each worker");
  flags.Add("routing", &fleet.routing, "prefix, longest-prefix or round-robin");
  flags.Add("favour-returning", &fleet.favour_returning,
            "Keep conversations that have come back for longer, as workers do; else plain LRU");
  flags.Add("prefill-rate", &fleet.prefill_tokens_per_second,
            "Tokens that a worker prefills in a second");
  flags.Add("decode-step", &fleet.decode_step, "The time between two tokens of a reply");
  flags.Add("json", &options.json, "Print one JSON object");
  flags.ParseOrExit(arguments);

  const auto require = [&](bool holds, std::string_view flag, const auto& value,
                           std::string_view rule) {
    if (!holds) flags.ExitWithUsageError(fmt::format("--{} is {}; {}", flag, value, rule));
  };
  require(!options.trace.empty(), "trace", "missing", "give a file");
  require(fleet.workers >= 1 && fleet.workers <= kMostSimulatedWorkers, "workers", fleet.workers,
          fmt::format("it must be from 1 to {}", kMostSimulatedWorkers));
  require(fleet.kv_cache_tokens >= 0 && fleet.kv_cache_tokens <= kUnboundedTokens,
          "kv-cache-tokens", fleet.kv_cache_tokens, "it must be from 0 to 2^40");
  require(fleet.kv_host_tokens >= 0 && fleet.kv_host_tokens <= kUnboundedTokens, "kv-host-tokens",
          fleet.kv_host_tokens, "it must be from 0 to 2^40");
  require(fleet.prefill_tokens_per_second >= 1, "prefill-rate", fleet.prefill_tokens_per_second,
          "the least is 1");
  require(fleet.decode_step >= absl::ZeroDuration(), "decode-step",
          absl::FormatDuration(fleet.decode_step), "it cannot be negative");
  return options;
}

double PooledLruReuse(std::span<const TraceRequest> trace, int64_t tokens) {
  return Simulate(trace, {.workers = 1, .kv_cache_tokens = tokens, .favour_returning = false})
      .Reuse();
}

}  // namespace

Status RunSimulate(Arguments arguments) {
  const SimulateOptions options = ParseSimulateFlags(arguments);
  const SimulatedFleet& fleet = options.fleet;
  ASSIGN_OR_RETURN(const std::vector<TraceRequest> trace, ReadTrace(options.trace));
  const SimulationResult result = Simulate(trace, fleet);
  const int64_t tokens_each = fleet.kv_cache_tokens + fleet.kv_host_tokens;
  const double pooled = PooledLruReuse(trace, fleet.workers * tokens_each);
  const double unbounded = PooledLruReuse(trace, kUnboundedTokens);

  if (options.json) {
    fmt::print(R"({{"reuse": {}, "busiest_over_mean": {}, "pooled_lru_reuse": {}, )"
               R"("unbounded_reuse": {}, "requests": {}, "prompt_tokens": {}, )"
               R"("cached_tokens": {}, "host_tokens": {}, "cold_tokens_by_worker": [{}]}})"
               "\n",
               result.Reuse(), result.BusiestOverMean(), pooled, unbounded, trace.size(),
               result.prompt_tokens, result.cached_tokens, result.host_tokens,
               fmt::join(result.cold_tokens, ", "));
    return OkStatus();
  }
  const auto percent = [](double ratio) { return fmt::format("{:.1f}%", 100 * ratio); };
  Table table({"cache", ">prompt tokens reused", ">busiest worker / mean"});
  table.AddRow({fmt::format("{} x {} tokens, {} routing", fleet.workers, FormatCount(tokens_each),
                            AbslUnparseFlag(fleet.routing)),
                percent(result.Reuse()), fmt::format("{:.2f}", result.BusiestOverMean())});
  table.AddRow({"one LRU cache of the same total size", percent(pooled), ""});
  table.AddRow({"one unbounded cache", percent(unbounded), ""});
  fmt::print("{} requests, {} prompt tokens\n\n{}", FormatCount(std::ssize(trace)),
             FormatCount(result.prompt_tokens), table.ToString());
  return OkStatus();
}

}  // namespace reprise::cli
