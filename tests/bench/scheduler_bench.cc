// What a real reprise-scheduler process costs, between clients and workers that compute nothing.
#include <grpcpp/channel.h>

#include <atomic>
#include <ctime>
#include <random>
#include <thread>

#include "cli/child_process.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/flags/flag_set.h"
#include "common/rpc/channel.h"
#include "common/rpc/server.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "tests/bench/instant_worker.h"

namespace reprise {
namespace {

constexpr int kBenchWorkers = 4;

struct BenchOptions {
  std::filesystem::path model;
  int streams = 0;
  int tokens = 200;
  absl::Duration step = absl::Milliseconds(12);
  int conversations = 0;
  int turns = 0;
};

// The scheduler, its workers, and a client's channel.
class Rig {
 public:
  Status Start(const BenchOptions& options) {
    ModelFiles files;
    if (!options.model.empty()) {
      ASSIGN_OR_RETURN(files, ModelFiles::Read(options.model));
    }
    std::string addresses;
    for (int i = 0; i < kBenchWorkers; ++i) {
      auto& worker =
          workers_.emplace_back(files, 64 + options.streams / kBenchWorkers, options.step);
      ASSIGN_OR_RETURN(
          servers_.emplace_back(),
          RpcServer::Start({.max_threads = 256 + options.streams}, {{"worker", &worker}}));
      addresses += fmt::format("{}127.0.0.1:{}", i == 0 ? "" : ",", servers_.back()->port());
    }
    ASSIGN_OR_RETURN(
        scheduler_, cli::ChildProcess::Start(
                        {.program = "../bin/reprise-scheduler",
                         .arguments = {"--grpc-port=0", "--http-port=0", "--log-level=error",
                                       "--worker-timeout=1m", "--worker-addresses=" + addresses}}));
    const std::optional<ReadyReport> ports = scheduler_->AwaitReady();
    if (!ports) return Unavailable("the scheduler did not start");
    ASSIGN_OR_RETURN(const auto channel,
                     OpenChannel(fmt::format("127.0.0.1:{}", ports->grpc_port)));
    stub_ = v1::Inference::NewStub(channel);
    return OkStatus();
  }

  // Returns the last message.
  v1::Finish Generate(const v1::GenerateRequest& request,
                      const std::function<void(const v1::Delta&)>& on_delta) {
    grpc::ClientContext context;
    const auto reader = stub_->Generate(&context, request);
    v1::GenerateResponse response;
    while (reader->Read(&response) && !response.has_finish()) {
      if (response.has_delta()) on_delta(response.delta());
    }
    const grpc::Status status = reader->Finish();
    if (!status.ok()) LogError("a request failed", {{"error", status.error_message()}});
    REPRISE_CHECK(status.ok());
    return response.finish();
  }

  // A number from the scheduler's /proc/PID/status.
  int64_t ProcessStatus(const std::string& field) const {
    const std::string status = ReadFile(fmt::format("/proc/{}/status", scheduler_->pid())).value();
    return std::stoll(status.substr(status.find(field + ":") + field.size() + 1));
  }

  absl::Duration CpuTime() const {
    clockid_t clock = 0;
    timespec time{};
    REPRISE_CHECK(clock_getcpuclockid(scheduler_->pid(), &clock) == 0);
    REPRISE_CHECK(clock_gettime(clock, &time) == 0);
    return absl::DurationFromTimespec(time);
  }

 private:
  std::deque<InstantWorker> workers_;
  std::vector<std::unique_ptr<RpcServer>> servers_;
  std::unique_ptr<cli::ChildProcess> scheduler_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

std::string Quantiles(std::vector<double> milliseconds) {
  std::ranges::sort(milliseconds);
  return fmt::format("median {:.2f} ms, 99th percentile {:.2f} ms",
                     milliseconds[milliseconds.size() / 2],
                     milliseconds[milliseconds.size() * 99 / 100]);
}

v1::GenerateRequest RandomRequest(uint64_t seed, int prompt_tokens, int max_tokens) {
  std::minstd_rand random(seed + 1);
  v1::GenerateRequest request;
  for (int i = 0; i < prompt_tokens; ++i) {
    request.mutable_tokens()->add_ids(static_cast<TokenId>(random() % 32768));
  }
  request.set_max_tokens(max_tokens);
  request.set_ignore_eos(true);
  return request;
}

void RunOnThreads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

void MeasureStreams(Rig& rig, const BenchOptions& options) {
  const int64_t idle_threads = rig.ProcessStatus("Threads");
  const absl::Duration cpu_before = rig.CpuTime();
  absl::Mutex mutex;
  std::vector<double> delays;
  int open = 0;
  int most_open = 0;
  int64_t busy_threads = 0;
  RunOnThreads(options.streams, [&](int stream) {
    bool is_open = false;
    rig.Generate(RandomRequest(stream, 256, options.tokens), [&](const v1::Delta& delta) {
      const TokenId now = TimeStamp();
      absl::MutexLock lock(&mutex);
      for (const TokenId sent : delta.token_ids()) {
        delays.push_back((now - sent + kStampRange) % kStampRange * 1e-3);
      }
      if (std::exchange(is_open, true) || ++open <= most_open) return;
      most_open = open;
      busy_threads = std::max(busy_threads, rig.ProcessStatus("Threads"));
    });
    absl::MutexLock lock(&mutex);
    --open;
  });
  fmt::print("{} streams at once, a token every {}\n", most_open,
             absl::FormatDuration(options.step));
  fmt::print("  threads: {} idle, {} busy; memory: {} MiB\n", idle_threads, busy_threads,
             rig.ProcessStatus("VmHWM") / 1024);
  fmt::print("  scheduler's CPU time: {:.1f} us a token\n",
             absl::ToDoubleMicroseconds((rig.CpuTime() - cpu_before) / std::ssize(delays)));
  fmt::print("  from worker to client: {}\n", Quantiles(delays));
}

void MeasureConversations(Rig& rig, int conversations) {
  constexpr int kReports = 10;
  constexpr int kClients = 32;
  std::atomic<int> next = 0;
  for (int report = 1; report <= kReports; ++report) {
    const auto end = static_cast<int>(int64_t{conversations} * report / kReports);
    RunOnThreads(kClients, [&](int) {
      for (int i = next++; i < end; i = next++) {
        v1::GenerateRequest request = RandomRequest(i, 256, 1);
        request.set_conversation_id(fmt::format("conversation-{:020}", i));
        rig.Generate(request, [](const v1::Delta&) {});
      }
    });
    next = end;
    fmt::print("after {} conversations: {} MiB\n", end, rig.ProcessStatus("VmRSS") / 1024);
    std::fflush(stdout);
  }
}

// One chat of about 32k tokens, of which each turn has a new last message.
void MeasureTurns(Rig& rig, int turns) {
  constexpr int kMessages = 65;
  constexpr int kWordsPerMessage = 500;
  constexpr std::array kWords = {" the",  " river", " carries", " light",
                                 " over", " old",   " stones"};
  std::minstd_rand random(1);
  const auto words = [&](int count) {
    std::string text;
    while (count-- > 0) text += kWords[random() % kWords.size()];
    return text;
  };
  v1::GenerateRequest request = RandomRequest(0, 0, 1);
  auto& messages = *request.mutable_chat()->mutable_messages();
  for (int i = 0; i < kMessages; ++i) {
    v1::Message& message = *messages.Add();
    message.set_role(i % 2 == 0 ? "user" : "assistant");
    message.set_content(words(kWordsPerMessage));
  }

  std::vector<double> waits;
  int prompt_tokens = 0;
  for (int turn = 0; turn <= turns; ++turn) {
    messages.rbegin()->set_content(words(50));
    const absl::Time sent = absl::Now();
    prompt_tokens = rig.Generate(request,
                                 [&](const v1::Delta&) {
                                   waits.push_back(absl::ToDoubleMilliseconds(absl::Now() - sent));
                                 })
                        .prompt_tokens();
  }
  fmt::print("first token of a chat of {} tokens\n  first turn: {:.2f} ms\n  later turns: {}\n",
             prompt_tokens, waits.front(), Quantiles({waits.begin() + 1, waits.end()}));
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::BenchOptions options;
  reprise::FlagSet flags("scheduler_bench", "Measures a scheduler in front of instant workers.");
  flags.Add("streams", &options.streams, "Relay this many replies at once");
  flags.Add("tokens", &options.tokens, "The length of each");
  flags.Add("step", &options.step, "The time between their tokens");
  flags.Add("conversations", &options.conversations, "Watch memory over this many conversations");
  flags.Add("turns", &options.turns, "Time this many turns of a long chat; needs --model");
  flags.Add("model", &options.model, "A folder with a tokenizer and a chat template");
  flags.ParseOrExit(argc, argv);

  reprise::Rig rig;
  if (const reprise::Status started = rig.Start(options); !started.ok()) {
    flags.ExitWithUsageError(reprise::MessageOf(started));
  }
  if (options.turns > 0) reprise::MeasureTurns(rig, options.turns);
  if (options.streams > 0) reprise::MeasureStreams(rig, options);
  if (options.conversations > 0) reprise::MeasureConversations(rig, options.conversations);
}
