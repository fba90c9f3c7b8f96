// Times a model's steps on the GPU with no engine, scheduler or network around them. It is for
// work on kernels; gpu_bench.py times what a client sees.
#include <algorithm>
#include <chrono>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/flags/flag_set.h"
#include "kernels/cuda/backend/cuda_backend.h"
#include "kernels/cuda/collectives/cuda_communicators.h"
#include "kernels/cuda/runtime/gpu.h"
#include "tests/bench/routing_watch.h"
#include "tests/support/running_state.h"
#include "worker/adapters/adapter_layout.h"
#include "worker/app/backends.h"
#include "worker/engine/sizing.h"
#include "worker/model/load_model.h"
#include "worker/ranks/parallel_model.h"

namespace reprise {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int kPageTokens = 64;
constexpr int kDecodeTokens = 8;  // Up to so many are a token and its drafts, and each has a pick.

struct Options {
  std::filesystem::path model;
  std::vector<std::string> cases = {"1x1@1023",  "1x1@32767",  "16x1@1023",
                                    "64x1@1023", "128x1@1023", "1x2048@0",
                                    "1x8192@0",  "1x32768@0",  "1x128@32768"};
  int step_tokens = kLongGpuStepTokens;
  float temperature = 0;
  float top_p = 1;
  int top_k = 0;
  bool random_weights = true;
  bool fp8_activations = false;
  bool fp8_kv = false;
  bool profile = false;
  bool expert_load = false;
  bool cpu = false;
  int tp = 1;
  bool all_ranks = false;
  int adapters = 0;
  int adapter_rank = 16;
  CudaBackendOptions backend;
};

// Rank 0's end of a group whose other ranks do not exist. It moves nothing, except while `echo` is
// set: then every rank seems to send what this one does, which leaves real numbers where theirs go.
class AbsentRanks final : public Communicator {
 public:
  AbsentRanks(int ranks, const Backend& backend)
      : Communicator(0, ranks), stream_(cuda::GpuOf(backend).queue().stream) {}

  void Run(const Transfer& transfer) override {
    for (int peer = 0; echo && peer < ranks(); ++peer) {
      if (transfer.From(peer) == transfer.send) continue;
      REPRISE_CHECK(cudaMemcpyAsync(transfer.From(peer), transfer.send, transfer.bytes,
                                    cudaMemcpyDeviceToDevice, stream_) == cudaSuccess);
    }
  }

  bool echo = false;

 private:
  cudaStream_t stream_;
};

struct Subject {
  std::vector<std::unique_ptr<Backend>> backends;
  RoutingWatch* routing = nullptr;
  std::unique_ptr<AbsentRanks> absent_ranks;
  std::unique_ptr<Model> model;
  std::shared_ptr<const Adapter> adapter;  // Each of --adapters is a copy of it.
};

StatusOr<Checkpoint> OpenCheckpoint(const Options& options) {
  if (!options.random_weights) return Checkpoint::Open(options.model);
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(options.model));
  return Checkpoint::WithRandomWeights(std::move(files));
}

StatusOr<Subject> Load(const Options& options) {
  if (options.tp > 1 && (options.cpu || options.expert_load)) {
    return InvalidArgument("--cpu and --expert-load are for --tp 1");
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(options));
  if (options.fp8_activations) RETURN_IF_ERROR(checkpoint.UseFp8Activations());
  if (options.fp8_kv) checkpoint.UseFp8Kv();
  const int slices = std::max(options.tp, kDefaultSlices);
  Subject subject;
  std::vector<Backend*> backends;
  for (CudaBackendOptions gpu = options.backend; gpu.device < (options.all_ranks ? options.tp : 1);
       ++gpu.device) {
    ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                     options.cpu ? MakeBackend("cpu") : MakeCudaBackend(gpu));
    if (options.expert_load) {
      auto watch = std::make_unique<RoutingWatch>(std::move(backend));
      subject.routing = watch.get();
      backend = std::move(watch);
    }
    backends.push_back(subject.backends.emplace_back(std::move(backend)).get());
  }
  if (options.tp == 1) {
    ASSIGN_OR_RETURN(subject.model, LoadModel(*backends[0], checkpoint));
  } else if (options.all_ranks) {
    ASSIGN_OR_RETURN(const Connector nccl, NcclThreadConnector(options.tp));
    ASSIGN_OR_RETURN(subject.model,
                     ranks::LoadOnThreads(backends, nccl, checkpoint, {options.tp, slices}));
  } else {
    subject.absent_ranks = std::make_unique<AbsentRanks>(options.tp, *backends[0]);
    ASSIGN_OR_RETURN(subject.model,
                     LoadShard(*backends[0], checkpoint, slices, *subject.absent_ranks));
  }
  if (options.adapters > 0) {
    ASSIGN_OR_RETURN(const AdapterLayout layout, AdapterLayout::Of(checkpoint, slices, options.tp));
    subject.adapter = layout.Pack(layout.RandomWeights(/*seed=*/0, options.adapter_rank));
  }
  return subject;
}

// `sequences` each run `tokens` more tokens after `cached` of them, of which the first `shared` are
// the same for all. With a `turn`, the first runs that many instead, up to the same position.
struct Case {
  std::string name;
  int sequences = 0;
  int tokens = 0;
  int cached = 0;
  int shared = 0;
  int turn = 0;
  int token_ids = 999;
  int tables = 1;
  StateTables states;
  int first_state_page = 0;
  std::vector<int32_t> adapters = {kNoAdapter};  // The places that its sequences take in turn.

  int shared_pages() const { return shared / kPageTokens; }
  int Page(int sequence, int index) const {
    return index < shared_pages() ? index : sequence * (pages_each() - shared_pages()) + index;
  }
  int pages_each() const { return (cached + tokens + kPageTokens - 1) / kPageTokens; }
};

StatusOr<Case> ParseCase(const std::string& text) {
  const std::pair<std::string, std::string> sides = absl::StrSplit(text, absl::MaxSplits('+', 1));
  std::vector<std::string> parts = absl::StrSplit(sides.first, absl::ByAnyChar("x@/"));
  if (parts.size() == 3) parts.emplace_back("0");
  Case parsed = {.name = text};
  if (parts.size() != 4 || !absl::SimpleAtoi(parts[0], &parsed.sequences) ||
      !absl::SimpleAtoi(parts[1], &parsed.tokens) || !absl::SimpleAtoi(parts[2], &parsed.cached) ||
      !absl::SimpleAtoi(parts[3], &parsed.shared) ||
      (!sides.second.empty() && !absl::SimpleAtoi(sides.second, &parsed.turn)) ||
      parsed.turn > parsed.cached + parsed.tokens) {
    return InvalidArgument("case '{}' is not SEQUENCESxTOKENS@CACHED[/SHARED][+TURN]", text);
  }
  return parsed;
}

// Makes the step's one page table into so many, each with pages of its own.
void RepeatPageTable(int tables, StepPlan& step) {
  const std::vector<int32_t> first_table = std::exchange(step.pages, {});
  for (int table = 0; table < tables; ++table) {
    for (const int32_t page : first_table) step.pages.push_back(page * tables + table);
  }
}

// The steps that take every sequence from position `begin` to `end`, and pick a token there.
std::vector<StepPlan> PlanSteps(const Case& test, int begin, int end, const Options& options) {
  std::vector<StepPlan> steps;
  for (int sequence = 0; sequence < test.sequences; ++sequence) {
    int first = sequence == 0 ? begin : std::max(begin, test.shared_pages() * kPageTokens);
    const bool takes_turn = sequence == 0 && test.turn > 0 && end > test.cached;
    if (takes_turn) first = end - test.turn;
    for (int position = first; position < end; position += options.step_tokens) {
      const int rows = std::min(options.step_tokens, end - position);
      if (steps.empty() || std::ssize(steps.back().tokens) + rows > options.step_tokens) {
        steps.emplace_back();
      }
      StepPlan& step = steps.back();
      const bool decodes = !takes_turn && end - begin <= kDecodeTokens;
      const int outputs = decodes ? rows : position + rows == end;
      for (int output = position + rows - outputs; output < position + rows; ++output) {
        step.outputs.push_back({.sequence = static_cast<int>(step.sequences.size()),
                                .position = output,
                                .sampling = {.temperature = options.temperature,
                                             .top_k = options.top_k,
                                             .top_p = options.top_p,
                                             .seed = static_cast<uint64_t>(sequence)}});
      }
      step.sequences.push_back({position, rows, static_cast<int>(step.pages.size()),
                                test.adapters[sequence % test.adapters.size()]});
      AddRunningState(test.states, test.first_state_page + sequence * test.states.running_pages(),
                      step);
      for (int i = 0; i < rows; ++i)
        step.tokens.push_back(RandomBits(sequence, position + i) % test.token_ids);
      for (int i = 0; i < test.pages_each(); ++i) step.pages.push_back(test.Page(sequence, i));
    }
  }
  for (StepPlan& step : steps) RepeatPageTable(test.tables, step);
  return steps;
}

// Runs the steps `repeats` times over as the engine does it: one queued behind another, unless they
// check drafts. Returns the milliseconds for one time.
StatusOr<double> TimeSteps(Runner& runner, const std::vector<StepPlan>& steps, int repeats) {
  const size_t queued =
      steps.empty() || steps[0].outputs.size() > steps[0].sequences.size() ? 0 : 1;
  const Clock::time_point start = Clock::now();
  const size_t count = steps.size() * repeats;
  for (size_t i = 0; i < count + queued; ++i) {
    if (i < count) RETURN_IF_ERROR(runner.Launch(steps[i % steps.size()]));
    if (i >= queued) RETURN_IF_ERROR(runner.Await().status());
  }
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count() / repeats;
}

// Of the logits that the steps give, for seeing that a faster kernel has kept the bits.
StatusOr<uint32_t> HashOfLogits(Runner& runner, const std::vector<StepPlan>& steps) {
  uint64_t hash = 0;
  for (const StepPlan& step : steps) {
    RETURN_IF_ERROR(runner.Launch(step));
    ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner.Await());
    for (const Pick& pick : picks) hash += pick.logits_hash;
  }
  return static_cast<uint32_t>(hash);
}

void PrintProfileSince(const std::vector<OperationTime>& before, const Runner& runner) {
  for (OperationTime time : runner.Profile()) {
    const auto earlier = std::ranges::find(before, time.name, &OperationTime::name);
    if (earlier != before.end()) time.calls -= earlier->calls, time.seconds -= earlier->seconds;
    if (time.calls == 0) continue;
    fmt::print("    {:<30}{:>10.1f} us a call\n", time.name, time.seconds / time.calls * 1e6);
  }
}

// In the last layer but one. The rows that the last has overwritten, with its padding, are left
// out.
Status PrintExpertLoad(RoutingWatch& routing, const StepPlan& step) {
  const int first = 2 * static_cast<int>(step.outputs.size()) + kDecodeTokens;
  const int rows = static_cast<int>(step.tokens.size()) - first;
  if (rows <= 0) return OkStatus();
  ASSIGN_OR_RETURN(std::vector<int> counts, routing.CountChoices(first, first + rows));
  std::ranges::sort(counts);
  fmt::print("    {} rows use {} of {} experts; an expert has {} at the median and {} at most\n",
             rows, std::ssize(counts) - std::ranges::count(counts, 0), counts.size(),
             counts[counts.size() / 2], counts.back());
  return OkStatus();
}

Status RunCase(Runner& runner, RoutingWatch* routing, const Case& test, const Options& options) {
  // Real rows, for the GPU draws less power and runs faster on zeros.
  RETURN_IF_ERROR(TimeSteps(runner, PlanSteps(test, 0, test.cached, options), 1).status());
  const std::vector<StepPlan> steps =
      PlanSteps(test, test.cached, test.cached + test.tokens, options);
  ASSIGN_OR_RETURN(const uint32_t hash, HashOfLogits(runner, steps));
  const std::vector<OperationTime> before = runner.Profile();
  std::vector<double> times;
  for (int round = 0; round < (test.tokens > 8192 ? 3 : 7); ++round) {
    ASSIGN_OR_RETURN(times.emplace_back(),
                     TimeSteps(runner, steps, test.tokens <= kDecodeTokens ? 10 : 1));
  }
  std::ranges::sort(times);
  fmt::print("{:<24}{:>9.3f} ms (least {:.3f}), logits {:08x}{}\n", test.name,
             times[times.size() / 2], times[0], hash,
             test.adapters[0] == kNoAdapter ? "" : " with adapters");
  PrintProfileSince(before, runner);
  return routing != nullptr ? PrintExpertLoad(*routing, steps.back()) : OkStatus();
}

// Returns their places.
StatusOr<std::vector<int32_t>> WriteAdapters(Runner& runner, const Adapter& adapter,
                                             const Options& options) {
  std::vector<std::span<const std::byte>> images(adapter.images.begin(), adapter.images.end());
  if (!options.all_ranks) images.resize(1);
  std::vector<int32_t> places;
  for (int64_t copy = 0; copy < options.adapters; ++copy) {
    RETURN_IF_ERROR(runner.WriteAdapters(copy * adapter.bytes(), images));
    places.push_back(static_cast<int32_t>(copy * adapter.bytes() / kAdapterAlignment));
  }
  return places;
}

Status RunCases(const Options& options) {
  RunnerLimits limits = {.page_tokens = kPageTokens,
                         .max_rows = options.step_tokens,
                         .max_sequences = 256,
                         .max_outputs = std::min(256, options.step_tokens),
                         .profile = options.profile};
  std::vector<Case> cases;
  for (const std::string& text : options.cases) {
    ASSIGN_OR_RETURN(const Case test, ParseCase(text));
    limits.pages = std::max(limits.pages, test.Page(test.sequences - 1, test.pages_each()));
    limits.max_context = std::max(limits.max_context, test.cached + test.tokens);
    cases.push_back(test);
  }
  ASSIGN_OR_RETURN(const Subject subject, Load(options));
  const CacheGrid grid = subject.model->traits().Grid(kPageTokens);
  const int vocabulary = subject.model->traits().vocabulary;
  const int row_pages = limits.pages * grid.tables();
  for (Case& test : cases) {
    test.token_ids = options.random_weights ? std::min(test.token_ids, vocabulary) : vocabulary;
    test.tables = grid.tables();
    test.states = grid.states;
    test.first_state_page = row_pages;
    limits.pages = std::max(limits.pages, row_pages + test.sequences * grid.states.running_pages());
  }
  if (subject.adapter) limits.adapter_bytes = options.adapters * subject.adapter->bytes();
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(const auto runner, subject.model->MakeRunner(limits));
  fmt::print("{}: compiled in {:.1f} s\n", subject.backends[0]->description(),
             std::chrono::duration<double>(Clock::now() - start).count());
  if (subject.absent_ranks != nullptr) {
    const Case widest = {.sequences = 1,
                         .tokens = std::min(options.step_tokens, limits.max_context),
                         .tables = grid.tables(),
                         .states = grid.states,
                         .first_state_page = row_pages};
    subject.absent_ranks->echo = true;
    RETURN_IF_ERROR(TimeSteps(*runner, PlanSteps(widest, 0, widest.tokens, options), 1).status());
    subject.absent_ranks->echo = false;
  }
  std::vector<int32_t> places;
  if (subject.adapter) {
    ASSIGN_OR_RETURN(places, WriteAdapters(*runner, *subject.adapter, options));
  }
  for (Case& test : cases) {
    RETURN_IF_ERROR(RunCase(*runner, subject.routing, test, options));
    test.adapters = places;
    if (!places.empty()) RETURN_IF_ERROR(RunCase(*runner, subject.routing, test, options));
  }
  return OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::Options options;
  reprise::FlagSet flags("step_bench", "Times a model's steps on the GPU.");
  flags.Add("model", &options.model, "A folder with config.json.");
  flags.Add(
      "random-weights", &options.random_weights,
      "False loads the folder's, and draws on all its tokens. Both decide the experts' load.");
  flags.Add("cases", &options.cases, "Each is SEQUENCESxTOKENS@CACHED[/SHARED][+TURN].");
  flags.Add("step-tokens", &options.step_tokens, "The most rows in a step.");
  flags.Add("temperature", &options.temperature, "For sampling.");
  flags.Add("top-p", &options.top_p, "For sampling.");
  flags.Add("top-k", &options.top_k, "For sampling.");
  flags.Add("fp8-kv", &options.fp8_kv, "As a worker's --kv-dtype fp8.");
  flags.Add("fp8-activations", &options.fp8_activations, "As a worker's --activations fp8.");
  flags.Add("profile", &options.profile, "Time each operation too.");
  flags.Add("expert-load", &options.expert_load, "Say how a prefill's rows fall on the experts.");
  flags.Add("cpu", &options.cpu, "Run on the CPU, to try a command out.");
  flags.Add("tp", &options.tp, "Time one of this many ranks, with communication left out.");
  flags.Add("all-ranks", &options.all_ranks, "Run them all instead, a GPU each, over NCCL.");
  flags.Add("adapters", &options.adapters, "Time each case again, with this many LoRA adapters.");
  flags.Add("adapter-rank", &options.adapter_rank, "Their rank, on every projection.");
  flags.Add("hopper-kernels", &options.backend.hopper_kernels, "False runs the sm_80 kernels.");
  flags.Add("cublaslt", &options.backend.cublaslt, "Try cuBLASLt's products.");
  flags.ParseOrExit(argc, argv);
  const reprise::Status status = reprise::RunCases(options);
  if (!status.ok()) fmt::print(stderr, "{}\n", reprise::MessageOf(status));
  return status.ok() ? 0 : 1;
}
