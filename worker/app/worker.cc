#include "worker/app/worker.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/log_queue.h"
#include "kernels/host/machine.h"
#include "worker/cache/layout/block_order.h"
#include "worker/cache/tiers/adoption.h"
#include "worker/engine/sizing.h"
#include "worker/verify/attention_check.h"
#include "worker/verify/fingerprint.h"
#include "worker/verify/self_check.h"
#include "worker/verify/trial.h"

namespace reprise {
namespace {

constexpr std::string_view kSelfCheckFailed = "the self-check failed";
constexpr int kMostMaskThreads = 8;

bool Allows(const RunnerLimits& have, const RunnerLimits& need) {
  return have.pages >= need.pages && have.max_context >= need.max_context &&
         have.max_rows >= need.max_rows && have.max_sequences >= need.max_sequences &&
         have.max_outputs >= need.max_outputs;
}

int64_t BytesOf(double gibibytes) { return static_cast<int64_t>(gibibytes * (1 << 30)); }

// A thread that is stuck cannot be stopped or joined. Exiting breaks every stream, and schedulers
// then continue them elsewhere. Several ranks have a watchdog of their own.
TurnWatchdog WatchdogFor(const LoadedModel& loaded, absl::Duration limit) {
  if (loaded.ranks > 1) return {};
  return {.limit = limit, .computing_is_progress = !loaded.on_gpu, .on_hang = [limit] {
            LogError("the engine has hung", {{"rank_timeout", absl::FormatDuration(limit)}});
            FlushLogs();
            std::_Exit(EXIT_FAILURE);
          }};
}

// Every row has an output, so that a changed weight has many chances to show.
StatusOr<KnownAnswer> ScoreKnownPrompt(Trial trial, int vocabulary, int max_context) {
  constexpr int kTokens = 64;
  Request request = MakeProbe(/*seed=*/3, std::min(kTokens, max_context), /*reply_tokens=*/0,
                              vocabulary, ProbeSampling::kGreedy);
  request.score_from = 1;
  ASSIGN_OR_RETURN(const Answer answer, trial.RunCold(request));
  KnownAnswer known = {.prompt = request.prompt};
  for (const Pick& pick : answer.picks) known.logits_hashes.push_back(pick.logits_hash);
  return known;
}

void LogProfile(std::vector<OperationTime> times) {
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

}  // namespace

StatusOr<std::unique_ptr<Worker>> Worker::Start(const WorkerOptions& options, LoadedModel loaded) {
  std::unique_ptr<Worker> worker(new Worker(options, std::move(loaded)));
  RETURN_IF_ERROR(worker->Prepare());
  return worker;
}

Status Worker::Prepare() {
  Backend& backend = *loaded_.backend;
  const ModelTraits traits = loaded_.model->traits();
  FingerprintInputs inputs{.checkpoint = loaded_.checkpoint.content_hash(),
                           .arithmetic = backend.arithmetic(),
                           .slices = options_.model.slices};
  // These come first, while the device has memory to spare.
  const int page_tokens = options_.sizing.chunk_tokens;
  RETURN_IF_ERROR(
      WithContext(CheckAttention(backend, traits.shapes, page_tokens), kSelfCheckFailed));
  ASSIGN_OR_RETURN(inputs.attention_probe, ProbeAttention(backend, traits.shapes, page_tokens));

  DeviceFacts device{.is_gpu = loaded_.on_gpu, .asynchronous = backend.asynchronous()};
  ASSIGN_OR_RETURN(device.free_bytes, backend.FreeBytes());
  if (loaded_.adapters) {
    const auto usable = static_cast<int64_t>(options_.sizing.memory_fraction * device.free_bytes);
    ASSIGN_OR_RETURN(device.adapter_bytes, loaded_.adapters->DeviceBytes(usable));
  }
  ASSIGN_OR_RETURN(engine_options_, SizeEngine(options_.sizing, *loaded_.model, device));
  engine_options_.vocabulary = std::make_shared<Lazy<Vocabulary>>([this] {
    return Vocabulary::Read(loaded_.checkpoint.files(), loaded_.checkpoint.vocabulary());
  });
  engine_options_.mask_threads = std::clamp(UsableCores() / 2, 1, kMostMaskThreads);
  ASSIGN_OR_RETURN(inputs.model_probe, MakeCheckedRunner());
  fingerprint_ = MakeFingerprint(inputs);
  ASSIGN_OR_RETURN(std::unique_ptr<LowerTiers> tiers, OpenTiers());
  engine_ =
      std::make_unique<Engine>(*runner_, traits, fingerprint_, engine_options_, std::move(tiers));
  return options_.diagnosis.kv_dump.empty() ? OkStatus() : DumpKvTraces();
}

// Making a runner can take seconds, so the serving one is checked unless it is too small for that.
StatusOr<Sha256Digest> Worker::MakeCheckedRunner() {
  Model& model = *loaded_.model;
  RunnerLimits serving = engine_options_.runner_limits();
  serving.profile = options_.diagnosis.profile;
  const EngineOptions check = SelfCheckOptions(engine_options_, model.traits());
  const bool serving_suffices = Allows(serving, check.runner_limits());

  ASSIGN_OR_RETURN(runner_, model.MakeRunner(serving_suffices ? serving : check.runner_limits()));
  RETURN_IF_ERROR(WithContext(CheckModel(*runner_, model.traits(), check), kSelfCheckFailed));
  ASSIGN_OR_RETURN(const Sha256Digest digest, ProbeModel(*runner_, model.traits(), check));
  ASSIGN_OR_RETURN(known_answer_, ScoreKnownPrompt({*runner_, model.traits(), check},
                                                   model.traits().vocabulary, serving.max_context));
  if (!serving_suffices) {
    runner_.reset();
    ASSIGN_OR_RETURN(runner_, model.MakeRunner(serving));
  }
  return digest;
}

StatusOr<std::unique_ptr<LowerTiers>> Worker::OpenTiers() {
  const bool stores = options_.store.kv_host_gb > 0 || !options_.store.kv_dir.empty();
  if (!options_.sizing.prefix_cache || !(stores || options_.store.kv_transfer)) return nullptr;
  TierOptions tiers{.host_bytes = BytesOf(options_.store.kv_host_gb),
                    .disk_bytes = BytesOf(options_.store.kv_disk_gb)};
  ASSIGN_OR_RETURN(const int64_t free_bytes, FreeHostBytes());
  if (tiers.host_bytes > free_bytes) {
    return ResourceExhausted("--kv-host-gb is {}, and the host has {} MiB free",
                             options_.store.kv_host_gb, free_bytes >> 20);
  }
  ASSIGN_OR_RETURN(std::vector<PageRegion> regions, runner_->PageRegions());
  ASSIGN_OR_RETURN(PageMover mover, PageMover::Make(std::move(regions)));
  const ModelTraits traits = loaded_.model->traits();
  ChunkKind kind{.fingerprint = fingerprint_,
                 .chunk_tokens = options_.sizing.chunk_tokens,
                 .image = mover.image(),
                 .layout = HashBlockOrders(*loaded_.backend, traits.shapes.attention,
                                           options_.sizing.chunk_tokens)};
  if (traits.draft_head && traits.draft_head->hash) {
    kind.image.tag = DrafterTag{*traits.draft_head->hash};
  }
  if (options_.store.kv_transfer) transfer_kind_ = kind;
  int64_t lower_chunks = tiers.host_bytes / kind.image.bytes();
  if (!options_.store.kv_dir.empty()) {
    ASSIGN_OR_RETURN(folder_, ChunkFolder::Open(options_.store.kv_dir, kind));
    RETURN_IF_ERROR(CheckNoStoresOfServe(options_.store.kv_dir));
    // The disk also has a copy of what the other tiers hold.
    lower_chunks = std::max(lower_chunks,
                            tiers.disk_bytes / folder_->FileOf({}).bytes - engine_options_.pages);
    tiers.folder = folder_.get();
    RETURN_IF_ERROR(records_.Open(options_.store.kv_dir, {kind.Hash(), fingerprint_}));
    ASSIGN_OR_RETURN(stored_purges_, ReadPurges(options_.store.kv_dir));
    RETURN_IF_ERROR(AdoptStores(*folder_, records_, stored_purges_));
  }
  lower_tier_tokens_ = engine_options_.TokensIn(lower_chunks);
  return LowerTiers::Make(std::move(mover), tiers);
}

Status Worker::DumpKvTraces() {
  RETURN_IF_ERROR(MakePrivateFolder(options_.diagnosis.kv_dump));
  engine_->TraceKv([this](const KvTrace& trace) {
    const Status status =
        WriteKvTrace(trace, options_.diagnosis.kv_dump / fmt::format("request-{}.tsv", trace.id));
    if (!status.ok()) LogWarning("a KV dump was not written", {{"error", status}});
  });
  return OkStatus();
}

WorkerParts Worker::Parts() {
  return {.facts = {.model_name = loaded_.name,
                    .aliases = options_.model.aliases,
                    .fingerprint = fingerprint_,
                    .extra_files_hash = loaded_.checkpoint.extra_files_hash(),
                    .device = loaded_.backend->description(),
                    .vocabulary = loaded_.checkpoint.vocabulary(),
                    .engine = engine_options_,
                    .lower_tier_tokens = lower_tier_tokens_,
                    .known_answer = known_answer_},
          .model_files = loaded_.checkpoint.files(),
          .engine = *engine_,
          .watchdog = WatchdogFor(loaded_, options_.placement.rank_timeout),
          .records = records_,
          .kv_ttl = options_.store.kv_ttl,
          .folder = folder_.get(),
          .kv_dir = options_.store.kv_dir,
          .stored_purges = stored_purges_,
          .transfer_kind = transfer_kind_,
          .adapters = *loaded_.adapters};
}

void Worker::Stop() { LogProfile(runner_->Profile()); }

}  // namespace reprise
