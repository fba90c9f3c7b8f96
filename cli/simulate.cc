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
  flags.Add("kv-disk-tokens", &fleet.kv_disk_tokens, "The disk tier of each worker");
  flags.Add("kv-transfer", &fleet.kv_transfer, "Let workers fetch chunks from each other");
  flags.Add("routing", &fleet.routing, "prefix, longest-prefix or round-robin");
  flags.Add("favour-returning", &fleet.favour_returning,
            "Keep conversations that have come back for longer, as workers do; else plain LRU");
  flags.Add("prefill-rate", &fleet.prefill_tokens_per_second,
            "Tokens that a worker prefills in a second");
  flags.Add("host-rate", &fleet.host_tokens_per_second,
            "Tokens that it loads from the host tier in a second");
  flags.Add("disk-rate", &fleet.disk_tokens_per_second, "The same, from the disk tier");
  flags.Add("peer-rate", &fleet.peer_tokens_per_second, "The same, from another worker");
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
  for (const auto& [flag, tokens] : {std::pair("kv-cache-tokens", fleet.kv_cache_tokens),
                                     {"kv-host-tokens", fleet.kv_host_tokens},
                                     {"kv-disk-tokens", fleet.kv_disk_tokens}}) {
    require(tokens >= 0 && tokens <= kUnboundedTokens, flag, tokens, "it must be from 0 to 2^40");
  }
  for (const auto& [flag, rate] : {std::pair("prefill-rate", fleet.prefill_tokens_per_second),
                                   {"host-rate", fleet.host_tokens_per_second},
                                   {"disk-rate", fleet.disk_tokens_per_second},
                                   {"peer-rate", fleet.peer_tokens_per_second}}) {
    require(rate >= 1, flag, rate, "the least is 1");
  }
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
  const int64_t tokens_each = fleet.capacity_tokens();
  const double pooled = PooledLruReuse(trace, fleet.workers * tokens_each);
  const double unbounded = PooledLruReuse(trace, kUnboundedTokens);
  const double first_token = absl::ToDoubleSeconds(result.mean_time_to_first_token);

  if (options.json) {
    fmt::print(R"({{"reuse": {}, "busiest_over_mean": {}, "pooled_lru_reuse": {}, )"
               R"("unbounded_reuse": {}, "requests": {}, "prompt_tokens": {}, )"
               R"("cached_tokens": {}, "host_tokens": {}, "disk_tokens": {}, "peer_tokens": {}, )"
               R"("mean_first_token_seconds": {}, "cold_tokens_by_worker": [{}]}})"
               "\n",
               result.Reuse(), result.BusiestOverMean(), pooled, unbounded, trace.size(),
               result.prompt_tokens, result.cached_tokens, result.host_tokens, result.disk_tokens,
               result.peer_tokens, first_token, fmt::join(result.cold_tokens, ", "));
    return OkStatus();
  }
  const auto percent = [](double ratio) { return fmt::format("{:.1f}%", 100 * ratio); };
  Table table({"cache", ">prompt tokens reused", ">busiest worker / mean", ">mean first token"});
  table.AddRow({fmt::format("{} x {} tokens, {} routing", fleet.workers, FormatCount(tokens_each),
                            AbslUnparseFlag(fleet.routing)),
                percent(result.Reuse()), fmt::format("{:.2f}", result.BusiestOverMean()),
                fmt::format("{:.2f} s", first_token)});
  table.AddRow({"one LRU cache of the same total size", percent(pooled), "", ""});
  table.AddRow({"one unbounded cache", percent(unbounded), "", ""});
  fmt::print("{} requests, {} prompt tokens\n\n{}", FormatCount(std::ssize(trace)),
             FormatCount(result.prompt_tokens), table.ToString());
  return OkStatus();
}

}  // namespace reprise::cli
