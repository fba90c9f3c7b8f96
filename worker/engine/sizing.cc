#include "worker/engine/sizing.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "worker/draft/head_drafter.h"
#include "worker/draft/ngram_drafter.h"
#include "worker/model/trained_drafter.h"

namespace reprise {
namespace {

struct DeviceDefaults {
  int slots;
  int step_tokens;
  int mixed_step_tokens;
  int draft_step_tokens;  // About as many rows as take no longer than reading the weights does.
};
constexpr DeviceDefaults kGpuDefaults = {256, kGpuStepTokens, 1024, 128};
constexpr DeviceDefaults kCpuDefaults = {32, 256, 128, 16};

constexpr int64_t kMebibyte = 1 << 20;
// For what the driver takes later, such as the code of kernels that it loads on first use.
constexpr int64_t kGpuHeadroomBytes = 512 * kMebibyte;
// A host's memory is shared with other workers and programs, so the default is modest: the larger
// of these two, and at most a quarter of what is free.
constexpr int64_t kCpuPoolBytes = 1024 * kMebibyte;
constexpr int kCpuPoolTokens = 32768;

DrafterFactory ChooseDrafter(std::string_view draft, const ModelTraits& traits) {
  if (draft == "off") return nullptr;
  return traits.draft_head ? HeadDrafters(*traits.draft_head) : MakeNgramDrafter;
}

Status FetchAndUseDrafter(std::string_view name, ModelParts parts, Checkpoint& checkpoint) {
  // No weights are fetched for what its config shows to be no drafter of this model.
  ASSIGN_OR_RETURN(std::filesystem::path folder, ResolveDrafter(name, ModelParts::kTextFiles));
  RETURN_IF_ERROR(CheckDrafterConfig(folder, checkpoint.spec()));
  ASSIGN_OR_RETURN(folder, ResolveDrafter(name, parts));
  return checkpoint.UseDrafter(folder);
}

int ChooseDraftTokens(const SizingOptions& options, const ModelTraits& traits) {
  int tokens = options.draft_tokens;
  if (traits.draft_head) tokens = std::min(tokens, traits.draft_head->most_drafts);
  return traits.states.parts > 0 ? std::min(tokens, kMostDraftsWithState) : tokens;
}

StatusOr<int> CountPages(const SizingOptions& options, const Model& model,
                         const DeviceFacts& device, const EngineOptions& engine) {
  const RunnerLimits limits = engine.runner_limits();
  const int tables = engine.grid.tables();
  const int64_t page_bytes = model.PageBytes(limits.page_tokens);
  const int64_t fixed_bytes = model.FixedBytes(limits);
  const int64_t room = device.free_bytes - fixed_bytes;

  int64_t pages = 0;
  if (options.kv_cache_tokens) {
    pages = (*options.kv_cache_tokens + limits.page_tokens - 1) / limits.page_tokens * tables +
            engine.state_span();
  } else {
    const auto share =
        static_cast<int64_t>(options.memory_fraction * device.free_bytes) - fixed_bytes;
    const int64_t modest_bytes =
        std::max(kCpuPoolBytes, kCpuPoolTokens / limits.page_tokens * page_bytes * tables);
    pages = (device.is_gpu ? share - kGpuHeadroomBytes : std::min(share / 4, modest_bytes)) /
            page_bytes;
    const int64_t least = engine.PagesFor(options.max_context.value_or(1));
    pages =
        std::clamp<int64_t>(pages, least, std::numeric_limits<int32_t>::max() / limits.page_tokens);
  }
  if (pages * page_bytes <= room) return pages;
  // The flag's tokens come on top of one sequence's state.
  const auto tokens_in = [&](int64_t some_pages) {
    return engine.TokensIn(std::max<int64_t>(some_pages - engine.state_span(), 0));
  };
  return ResourceExhausted(
      "a KV cache of {} tokens takes {} MiB and a step {} MiB, and the device has {} MiB free, "
      "enough for {} tokens: lower --kv-cache-tokens, --max-context or --step-tokens",
      tokens_in(pages), pages * page_bytes / kMebibyte, fixed_bytes / kMebibyte,
      device.free_bytes / kMebibyte, tokens_in(room / page_bytes));
}

StatusOr<EngineOptions> SizeWithDefaults(const SizingOptions& options, const Model& model,
                                         const DeviceFacts& device) {
  const DeviceDefaults& defaults = device.is_gpu ? kGpuDefaults : kCpuDefaults;
  const int chunk_tokens = options.chunk_tokens;
  const ModelTraits traits = model.traits();
  const int model_context = traits.max_context;
  if (options.max_context > model_context) {
    return InvalidArgument("--max-context is {}, and the model's limit is {}", *options.max_context,
                           model_context);
  }
  const int step_tokens =
      std::max(options.step_tokens.value_or(defaults.step_tokens) / chunk_tokens, 1) * chunk_tokens;
  const int draft_tokens = ChooseDraftTokens(options, traits);
  CacheGrid grid = traits.Grid(chunk_tokens);
  grid.keep_min = options.keep_min.value_or(chunk_tokens);
  EngineOptions engine{
      .grid = grid,
      .prefix_cache = options.prefix_cache,
      .reuse_replies = options.reuse_replies,
      .max_context = options.max_context.value_or(model_context),
      .slots = options.slots.value_or(defaults.slots),
      .max_waiting = options.max_waiting,
      .step_tokens = step_tokens,
      .mixed_step_tokens =
          options.mixed_step_tokens.value_or(std::min(defaults.mixed_step_tokens, step_tokens)),
      .pipeline_depth = device.asynchronous ? kMaxStepsInFlight : 1,
      .make_drafter = ChooseDrafter(options.draft, traits),
      .draft_tokens = draft_tokens,
      .draft_step_tokens = std::max(defaults.draft_step_tokens, draft_tokens + 1),
      .adapter_bytes = device.adapter_bytes,
  };
  // A draft and its row take up to a tenth of a step, which gives about two tokens. With experts,
  // each row reads more weights.
  if (traits.draft_head && !traits.shapes.experts) engine.least_draft_chance = 0.2F;
  ASSIGN_OR_RETURN(engine.pages, CountPages(options, model, device, engine));

  const int64_t pool_tokens = engine.LongestSequence();
  if (options.max_context > pool_tokens) {
    return InvalidArgument("--max-context is {}, and --kv-cache-tokens holds only {}",
                           *options.max_context, pool_tokens);
  }
  engine.max_context = std::min<int64_t>(engine.max_context, pool_tokens);
  return engine;
}

// Whether an engine with longer steps leaves as long a context as the usual one, the driver its
// room, and the KV pool nearly all of its memory. With sliding windows it does not, since a
// sequence then holds pages for a whole step.
bool CostsLittle(const EngineOptions& longer, const EngineOptions& usual, const Model& model,
                 const DeviceFacts& device) {
  constexpr int kShareOfFreeMemory = 32;
  const int64_t fixed_bytes = model.FixedBytes(longer.runner_limits());
  const int64_t pool_bytes = longer.pages * model.PageBytes(longer.grid.chunk_tokens);
  return longer.max_context == usual.max_context &&
         longer.PagesFor(usual.max_context) == usual.PagesFor(usual.max_context) &&
         fixed_bytes + pool_bytes + kGpuHeadroomBytes <= device.free_bytes &&
         fixed_bytes - model.FixedBytes(usual.runner_limits()) <=
             device.free_bytes / kShareOfFreeMemory;
}

}  // namespace

DraftHeadUse ChooseDraftHeadUse(const SizingOptions& options) {
  const bool wanted =
      options.draft == "mtp" || (options.draft == "auto" && options.draft_model.empty());
  return wanted ? DraftHeadUse::kLoad : DraftHeadUse::kSkip;
}

Status PrepareDrafts(const SizingOptions& options, ModelParts parts, Checkpoint& checkpoint) {
  if (!options.draft_model.empty()) {
    return WithContext(FetchAndUseDrafter(options.draft_model, parts, checkpoint),
                       "--draft-model " + options.draft_model);
  }
  if (options.draft != "mtp" || checkpoint.spec().draft_head != nullptr) return OkStatus();
  return InvalidArgument("--draft is mtp, and this model has no MTP layer");
}

StatusOr<int> ChooseRanks(const PlacementOptions& options, int slices, int gpus) {
  const int ranks =
      options.tp.value_or(static_cast<int>(std::bit_floor<unsigned>(std::clamp(gpus, 1, slices))));
  if (gpus == 0 || gpus >= ranks || options.share_gpu || !options.leader.empty()) return ranks;
  return FailedPrecondition("--tp {0} needs {0} GPUs, and this worker sees {1}", ranks, gpus);
}

StatusOr<EngineOptions> SizeEngine(const SizingOptions& options, const Model& model,
                                   const DeviceFacts& device) {
  ASSIGN_OR_RETURN(EngineOptions usual, SizeWithDefaults(options, model, device));
  if (!device.is_gpu || options.step_tokens) return usual;
  SizingOptions lengthened = options;
  lengthened.step_tokens = kLongGpuStepTokens;
  StatusOr<EngineOptions> longer = SizeWithDefaults(lengthened, model, device);
  if (longer.ok() && CostsLittle(*longer, usual, model, device)) return longer;
  return usual;
}

}  // namespace reprise
