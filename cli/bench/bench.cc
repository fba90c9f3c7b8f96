#include <climits>
#include <optional>

#include "cli/bench/load_driver.h"
#include "cli/bench/report.h"
#include "cli/bench/workload.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/unique_name.h"
#include "common/flags/flag_set.h"

namespace reprise::cli {
namespace {

constexpr int kDefaultConversations = 16;
constexpr int kDefaultConcurrency = 8;

struct BenchOptions {
  std::string model;
  std::optional<int> conversations;
  std::optional<int> concurrency;
  int max_tokens = 64;
  bool ignore_eos = true;
  float temperature = 0;
  float top_p = 1;
  uint64_t seed = 1;
  bool bypass_cache = false;
  bool json = false;

  MadeUpChats chats;
  std::filesystem::path questions;
  std::filesystem::path trace;
  TraceReplay replay;
};

void AddBenchFlags(FlagSet& flags, BenchOptions* options) {
  flags.AddText("model", &options->model, "Which model, where the service has several");
  flags.Add("conversations", &options->conversations,
            "How many to hold (default: 16, or all of a file's)");
  flags.Add("concurrency", &options->concurrency,
            "How many are open at once (default: 8, or for a trace no limit)");
  flags.Add("max-tokens", &options->max_tokens, "The length of a reply, except in a trace");
  flags.Add("ignore-eos", &options->ignore_eos, "Let every reply reach its length");
  flags.Add("temperature", &options->temperature, "0 is greedy");
  flags.Add("top-p", &options->top_p, "The nucleus to sample from");
  flags.Add("seed", &options->seed, "Chooses made-up messages and sampled tokens");
  flags.Add("bypass-cache", &options->bypass_cache, "Run every request cold");
  flags.Add("json", &options->json, "Print the results as JSON");

  flags.StartSection("Made-up chats, the default workload");
  flags.Add("turns", &options->chats.turns, "Turns in a conversation");
  flags.Add("system-words", &options->chats.system_words,
            "The length of the system message, which all conversations share");
  flags.Add("message-words", &options->chats.message_words, "The length of a user's message");

  flags.StartSection("Workloads from files");
  flags.Add("questions", &options->questions, "Conversations in MT-Bench's format");
  flags.Add("trace", &options->trace, "Requests in Mooncake's format, sent at their own times");
  flags.Add("speed", &options->replay.speed, "Replay the trace this many times as fast");
  flags.Add("block-tokens", &options->replay.block_tokens,
            "Scale the trace's lengths, so that each block is this long");
}

void CheckBenchFlags(const FlagSet& flags, const BenchOptions& options) {
  const auto check = [&](std::string_view name, double value, double least) {
    constexpr double kMost = 10'000'000;
    if (value >= least && value <= kMost) return;
    flags.ExitWithUsageError(
        fmt::format("--{} is {}, and must be from {} to {}", name, value, least, kMost));
  };
  check("conversations", options.conversations.value_or(1), 1);
  check("concurrency", options.concurrency.value_or(1), 1);
  check("max-tokens", options.max_tokens, 1);
  check("turns", options.chats.turns, 1);
  check("system-words", options.chats.system_words, 0);
  check("message-words", options.chats.message_words, 1);
  check("speed", options.replay.speed, 0.001);
  check("block-tokens", options.replay.block_tokens, 1);
  if (!options.questions.empty() && !options.trace.empty()) {
    flags.ExitWithUsageError("give --questions or --trace, not both");
  }
}

StatusOr<Workload> ChooseWorkload(const BenchOptions& options, const v1::ModelInfo& model) {
  if (options.questions.empty() && options.trace.empty()) {
    return MakeUpChats(options.chats, options.conversations.value_or(kDefaultConversations),
                       options.seed, model);
  }
  const int limit = options.conversations.value_or(INT_MAX);
  ASSIGN_OR_RETURN(Workload workload,
                   options.trace.empty()
                       ? ReadQuestions(options.questions, limit)
                       : ReadTraceWorkload(options.trace, limit, options.replay, model));
  if (workload.conversations.empty()) {
    return InvalidArgument("the file has no request that fits a context of {} tokens",
                           model.max_context());
  }
  return workload;
}

v1::GenerateRequest BaseRequest(const BenchOptions& options, const v1::ModelInfo& model) {
  v1::GenerateRequest request;
  request.set_model(model.name());
  // With a salt of its own, a run gains nothing from earlier runs.
  request.set_cache_salt(UniqueName("bench"));
  request.set_conversation_id(request.cache_salt());
  request.set_max_tokens(options.max_tokens);
  request.set_ignore_eos(options.ignore_eos);
  request.set_bypass_cache(options.bypass_cache);
  request.mutable_sampling()->set_temperature(options.temperature);
  request.mutable_sampling()->set_top_p(options.top_p);
  request.mutable_sampling()->set_seed(options.seed);
  return request;
}

}  // namespace

Status RunBench(Arguments arguments) {
  BenchOptions options;
  ConnectionOptions connection;
  FlagSet flags(
      "reprise bench",
      "Puts a running service under load, and reports latency, throughput and reuse as a\n"
      "client sees them. Exits with 1 if any request fails.");
  AddBenchFlags(flags, &options);
  AddConnectionFlags(flags, &connection);
  flags.ParseOrExit(arguments);
  CheckBenchFlags(flags, options);

  ASSIGN_OR_RETURN(const auto client, Client::Connect(connection));
  ASSIGN_OR_RETURN(const v1::ModelInfo model, client->FindModel(options.model));
  ASSIGN_OR_RETURN(const Workload workload, ChooseWorkload(options, model));
  const Measurements run = DriveLoad(
      *client, workload, BaseRequest(options, model),
      options.concurrency.value_or(options.trace.empty() ? kDefaultConcurrency : INT_MAX));
  Show(options.json ? ReportAsJson(run, workload.too_long) : ReportAsText(run, workload.too_long));
  return WithContext(run.first_failure, fmt::format("{} requests failed; the first", run.failed));
}

}  // namespace reprise::cli
