#include "worker/worker.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "common/base/log.h"
#include "worker/sizing.h"
#include "worker/verify/attention_check.h"
#include "worker/verify/self_check.h"

namespace reprise {
namespace {

constexpr size_t kFingerprintBytes = 16;
constexpr std::string_view kSelfCheckFailed = "the self-check failed";

bool Allows(const RunnerLimits& have, const RunnerLimits& need) {
  return have.pages >= need.pages && have.max_context >= need.max_context &&
         have.max_rows >= need.max_rows && have.max_sequences >= need.max_sequences &&
         have.max_outputs >= need.max_outputs;
}

}  // namespace

StatusOr<std::unique_ptr<Worker>> Worker::Start(const WorkerOptions& options, LoadedModel loaded) {
  std::unique_ptr<Worker> worker(new Worker(options, std::move(loaded)));
  RETURN_IF_ERROR(worker->Prepare());
  return worker;
}

Status Worker::Prepare() {
  Backend& backend = *loaded_.backend;
  const ModelTraits traits = loaded_.model->traits();
  // This comes first, while the device has memory to spare.
  const StatusOr<Sha256Digest> attention_digest =
      CheckAttention(backend, traits.attention, options_.chunk_tokens);
  RETURN_IF_ERROR(WithContext(attention_digest.status(), kSelfCheckFailed));

  DeviceFacts device{.is_gpu = loaded_.on_gpu, .asynchronous = backend.asynchronous()};
  ASSIGN_OR_RETURN(device.free_bytes, backend.FreeBytes());
  ASSIGN_OR_RETURN(engine_options_, SizeEngine(options_, *loaded_.model, device));
  ASSIGN_OR_RETURN(const Sha256Digest model_digest, MakeCheckedRunner());

  const Sha256Digest fingerprint = Sha256()
                                       .AddField("reprise fingerprint")
                                       .AddField(ToHex(loaded_.checkpoint.content_hash()))
                                       .AddField(backend.arithmetic())
                                       .AddInteger(options_.slices)
                                       .AddInteger(kNumericsVersion)
                                       .AddField(ToHex(*attention_digest))
                                       .AddField(ToHex(model_digest))
                                       .Finish();
  fingerprint_ = ToHex(std::span(fingerprint).first(kFingerprintBytes));
  engine_ = std::make_unique<Engine>(*runner_, traits, fingerprint_, engine_options_);
  return options_.kv_dump.empty() ? OkStatus() : DumpKvTraces();
}

// Making a runner can take seconds, so the serving one is checked unless it is too small for that.
StatusOr<Sha256Digest> Worker::MakeCheckedRunner() {
  Model& model = *loaded_.model;
  RunnerLimits serving = engine_options_.runner_limits();
  serving.profile = options_.profile;
  const EngineOptions check = SelfCheckOptions(engine_options_, model.traits());
  const bool serving_suffices = Allows(serving, check.runner_limits());

  ASSIGN_OR_RETURN(runner_, model.MakeRunner(serving_suffices ? serving : check.runner_limits()));
  StatusOr<Sha256Digest> digest = CheckModel(*runner_, model.traits(), check);
  RETURN_IF_ERROR(WithContext(digest.status(), kSelfCheckFailed));
  if (!serving_suffices) {
    runner_.reset();
    ASSIGN_OR_RETURN(runner_, model.MakeRunner(serving));
  }
  return digest;
}

Status Worker::DumpKvTraces() {
  RETURN_IF_ERROR(MakeKvDumpFolder(options_.kv_dump));
  engine_->TraceKv([this](const KvTrace& trace) {
    const Status status =
        WriteKvTrace(trace, options_.kv_dump / fmt::format("request-{}.tsv", trace.id));
    if (!status.ok()) LogWarning("a KV dump was not written", {{"error", status}});
  });
  return OkStatus();
}

void Worker::LogProfile() const {
  std::vector<OperationTime> times = runner_->Profile();
  std::ranges::sort(times, std::greater(), &OperationTime::seconds);
  double total = 0;
  for (const OperationTime& time : times) total += time.seconds;
  for (const OperationTime& time : times) {
    if (time.calls == 0) continue;
    LogInfo("profile", {{"operation", time.name},
                        {"calls", time.calls},
                        {"total_ms", fmt::format("{:.1f}", 1e3 * time.seconds)},
                        {"mean_us", fmt::format("{:.1f}", 1e6 * time.seconds / time.calls)},
                        {"share", fmt::format("{:.1f}%", 100 * time.seconds / total)}});
  }
}

}  // namespace reprise
