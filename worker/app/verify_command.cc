#include "worker/app/verify_command.h"

#include <algorithm>
#include <cstdio>

#include "common/base/escape.h"
#include "kernels/host/machine.h"
#include "worker/app/loaded_model.h"
#include "worker/engine/sizing.h"
#include "worker/verify/attention_check.h"
#include "worker/verify/verifier.h"

namespace reprise {
namespace {

std::shared_ptr<const Adapter> SeededAdapter(const LoadedModel& loaded, int rank = 4) {
  const AdapterLayout& layout = loaded.adapters->layout();
  return layout.Pack(layout.RandomWeights(/*seed=*/rank, rank));
}

VerifyOptions ChooseSizes(const WorkerOptions& options, const LoadedModel& loaded) {
  constexpr size_t kMostAdapters = 8;
  VerifyOptions sizes{.kv_dump = options.diagnosis.kv_dump,
                      .adapters = {SeededAdapter(loaded), SeededAdapter(loaded, 10)}};
  for (const auto& [name, adapter] : loaded.adapters->given()) {
    if (sizes.adapters.size() < kMostAdapters &&
        std::ranges::find(sizes.adapters, adapter->hash, &Adapter::hash) == sizes.adapters.end()) {
      sizes.adapters.push_back(adapter);
    }
  }
  if (loaded.on_gpu) {
    sizes.long_prompt_tokens = 2100;
    sizes.batch_prompt_tokens = 600;
    sizes.reply_tokens = 8;
    sizes.step_tokens = kGpuStepTokens;
  }
  if (std::ranges::count(sizes.chunk_sizes, options.sizing.chunk_tokens) == 0) {
    sizes.chunk_sizes.push_back(options.sizing.chunk_tokens);
  }
  return sizes;
}

CheckResult CheckLongAttention(const LoadedModel& loaded, int chunk_tokens) {
  const Status status =
      CheckAttention(*loaded.backend, loaded.model->traits().shapes, chunk_tokens);
  if (!status.ok()) return {"attention", 1, status};
  return {"attention", 1, "synthetic KV across span boundaries"};
}

CheckResult CheckThreads(Verifier& verifier, WorkerOptions options) {
  const int threads = options.placement.threads > 0 ? options.placement.threads : UsableCores();
  const int ranks =
      options.placement.tp.value_or(1);  // They share the threads, and have at least one each.
  options.placement.threads = threads < 2 * ranks ? 2 * ranks : threads - ranks;
  const StatusOr<LoadedModel> twin = LoadedModel::Load(options);
  if (!twin.ok()) return {.name = "threads", .outcome = twin.status()};
  return verifier.CheckTwin("threads", *twin->model,
                            fmt::format("{} against {}", options.placement.threads, threads),
                            SeededAdapter(*twin));
}

CheckResult CheckRanks(Verifier& verifier, WorkerOptions options, int ranks) {
  options.placement.tp = 1;
  const StatusOr<LoadedModel> twin = LoadedModel::Load(options);
  if (absl::IsResourceExhausted(twin.status())) {
    return {"ranks", 0, fmt::format("not compared with one rank: {}", MessageOf(twin.status()))};
  }
  if (!twin.ok()) return {.name = "ranks", .outcome = twin.status()};
  return verifier.CheckTwin("ranks", *twin->model, fmt::format("1 against {}", ranks),
                            SeededAdapter(*twin));
}

}  // namespace

Status VerifyCommand(const WorkerOptions& options) {
  ASSIGN_OR_RETURN(const LoadedModel loaded, LoadedModel::Load(options));
  fmt::print("Verifying {} on {}: logits and KV rows against a cold run alone.\n\n",
             EscapeControls(loaded.name), EscapeControls(loaded.backend->description()));
  int checks = 0;
  int failures = 0;
  const auto print = [&](const CheckResult& result) {
    const bool ok = result.outcome.ok();
    ++checks;
    failures += !ok;
    fmt::print("{:<5} {:<17} {:>3} compared  {}\n", ok ? "ok" : "FAIL", result.name,
               result.comparisons, ok ? *result.outcome : MessageOf(result.outcome.status()));
    std::fflush(stdout);
  };
  print(CheckLongAttention(loaded, options.sizing.chunk_tokens));
  ASSIGN_OR_RETURN(const std::unique_ptr<Verifier> verifier,
                   Verifier::Make(*loaded.model, ChooseSizes(options, loaded)));
  verifier->RunChecks(print);
  if (loaded.ranks > 1) print(CheckRanks(*verifier, options, loaded.ranks));
  if (!loaded.on_gpu) print(CheckThreads(*verifier, options));

  if (failures > 0) return DataLoss("{} of {} checks failed", failures, checks);
  fmt::print("\nEvery bit is the same.\n");
  return OkStatus();
}

}  // namespace reprise
