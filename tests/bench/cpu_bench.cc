// Steps of a SmolLM2-135M-shaped model on the CPU backend, beside the speed of reading memory.
// Counters named after operations are milliseconds per step.
#include <benchmark/benchmark.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host/machine.h"
#include "worker/model/load_model.h"

namespace reprise {
namespace {

constexpr int kPageTokens = 64;
constexpr int kStepRows = 512;
constexpr int64_t kWeightBytes = 2 * 134'515'008;

constexpr std::string_view kConfig = R"({
  "model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
  "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152,
  "max_position_embeddings": 8192, "tie_word_embeddings": true})";

void Must(const Status& status) {
  if (status.ok()) return;
  fmt::print(stderr, "{}\n", status.ToString());
  std::exit(1);
}

template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// A model with room for `sequences` of `context` tokens each.
class Bench {
 public:
  Bench(int threads, int sequences, int context)
      : backend_(Must(MakeCpuBackend({.threads = threads}))),
        pages_each_((context - 1) / kPageTokens + 1) {
    const ModelFiles files(ModelFiles::Contents{{std::string(kConfigFile), std::string(kConfig)}});
    model_ = Must(LoadModel(*backend_, Must(Checkpoint::WithRandomWeights(files))));
    runner_ = Must(model_->MakeRunner({.page_tokens = kPageTokens,
                                       .pages = sequences * pages_each_,
                                       .max_context = context,
                                       .max_rows = kStepRows,
                                       .max_sequences = sequences,
                                       .max_outputs = sequences,
                                       .profile = true}));
  }

  void Prefill(int sequence, int tokens) {
    for (int first = 0; first < tokens; first += kStepRows) {
      const int rows = std::min(kStepRows, tokens - first);
      StepPlan plan;
      AddRows(plan, sequence, first, rows, /*output=*/first + rows == tokens);
      Run(plan);
    }
  }

  void Decode(int sequences, int position) {
    StepPlan plan;
    for (int i = 0; i < sequences; ++i) AddRows(plan, i, position, 1, /*output=*/true);
    Run(plan);
  }

  // Repeats `work`, which handles `tokens` tokens.
  void Measure(benchmark::State& state, int tokens, const std::function<void()>& work) {
    const auto count_operations = [&](double sign) {
      for (const OperationTime& time : runner_->Profile()) {
        benchmark::Counter& counter = state.counters[time.name];
        counter = {counter.value + sign * time.seconds * 1e3, benchmark::Counter::kAvgIterations};
      }
    };
    work();
    count_operations(-1);
    while (state.KeepRunning()) work();
    count_operations(1);
    state.SetItemsProcessed(state.iterations() * tokens);
    state.SetLabel(backend_->description());
  }

  int64_t KvBytes(int tokens) const { return model_->PageBytes(tokens); }

 private:
  void AddRows(StepPlan& plan, int sequence, int first, int rows, bool output) const {
    if (output) {
      plan.outputs.push_back(
          {.sequence = static_cast<int32_t>(plan.sequences.size()), .position = first + rows - 1});
    }
    plan.sequences.push_back({first, rows, static_cast<int32_t>(plan.pages.size())});
    for (int i = 0; i < pages_each_; ++i) plan.pages.push_back(sequence * pages_each_ + i);
    for (int i = 0; i < rows; ++i) plan.tokens.push_back(sequence + first + i);
  }

  void Run(const StepPlan& plan) {
    Must(runner_->Launch(plan));
    Must(runner_->Await());
  }

  std::unique_ptr<Backend> backend_;
  int pages_each_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Runner> runner_;
};

void Prefill(benchmark::State& state) {
  const int tokens = state.range(1);
  Bench bench(state.range(0), 1, tokens);
  bench.Measure(state, tokens, [&] { bench.Prefill(0, tokens); });
}

// Does nothing but read as much memory as the weights take.
class MemoryReader {
 public:
  explicit MemoryReader(int threads)
      : memory_(Must(AllocateHostMemory(kWeightBytes, Paging::kHuge))), pool_(threads) {
    std::memset(memory_.get(), 1, kWeightBytes);
  }

  void Read() {
    pool_.ForRanges(kWeightBytes / kLine, [&](int begin, int end) {
      Stream(memory_.get() + begin * kLine, (end - begin) * kLine);
    });
  }

 private:
  static constexpr int64_t kLine = 64;

  // Loads one byte of each cache line, from two streams at once, which is faster than from one.
  static void Stream(const std::byte* memory, int64_t bytes) {
    std::byte seen{};
    for (const std::byte* line = memory; line < memory + bytes / 2; line += kLine) {
      __builtin_prefetch(line + 4096, 0, 2);
      __builtin_prefetch(line + bytes / 2 + 4096, 0, 2);
      seen |= line[0] | line[bytes / 2];
    }
    benchmark::DoNotOptimize(seen);
  }

  Buffer memory_;
  cpu::ThreadPool pool_;
};

double Seconds(absl::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void ReadMemory(benchmark::State& state) {
  MemoryReader reader(state.range(0));
  while (state.KeepRunning()) reader.Read();
  state.SetBytesProcessed(state.iterations() * kWeightBytes);
}

void Decode(benchmark::State& state) {
  const int batch = state.range(1);
  const int context = state.range(2);
  Bench bench(state.range(0), batch, context);
  for (int i = 0; i < batch; ++i) bench.Prefill(i, context - 1);
  const auto step = [&] { bench.Decode(batch, context - 1); };
  bench.Measure(state, batch, step);

  // On a shared host the bandwidth changes from moment to moment, so the two take turns.
  MemoryReader reader(state.range(0));
  const double more_bytes = 1 + 1.0 * batch * bench.KvBytes(context) / kWeightBytes;
  std::vector<double> shares(31);
  for (double& share : shares) share = more_bytes * Seconds([&] { reader.Read(); }) / Seconds(step);
  std::ranges::sort(shares);
  state.counters["share_of_bandwidth"] = shares[shares.size() / 2];
}

void Timed(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseRealTime()->MeasureProcessCPUTime()->Unit(benchmark::kMillisecond);
}

const std::vector<int64_t> kThreads = {1, UsableCores()};

BENCHMARK(ReadMemory)->ArgNames({"threads"})->ArgsProduct({kThreads})->Apply(Timed);
BENCHMARK(Prefill)
    ->ArgNames({"threads", "tokens"})
    ->ArgsProduct({kThreads, {512, 2048}})
    ->Apply(Timed);
BENCHMARK(Decode)
    ->ArgNames({"threads", "batch", "context"})
    ->ArgsProduct({kThreads, {1, 8, 32}, {128, 1024}})
    ->Apply(Timed);

}  // namespace
}  // namespace reprise

BENCHMARK_MAIN();
