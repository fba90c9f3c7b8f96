#include "worker/plan/plan_command.h"

#include "common/base/file.h"
#include "common/checkpoint/support_check.h"
#include "common/flags/flag_set.h"
#include "common/hub/hub.h"
#include "worker/engine/sizing.h"
#include "worker/model/families/families.h"
#include "worker/model/layers/rank_share.h"
#include "worker/plan/memory_plan.h"

namespace reprise {
namespace {

constexpr double kGibibyte = 1 << 30;
constexpr double kMostGibibytes = 100'000;

StatusOr<Checkpoint> OpenConfig(const std::string& model, DraftHeadUse draft_head) {
  std::filesystem::path file = model;
  if (std::error_code error; !is_regular_file(file, error)) {
    ASSIGN_OR_RETURN(file, ResolveModel(model, ModelParts::kTextFiles, CheckModelSpec));
    file /= kConfigFile;
  }
  ModelFiles::Contents contents;
  // A config under another name is not that of the folder in which it lies.
  if (file.filename() == kConfigFile) {
    const std::filesystem::path folder = file.parent_path() / ".";
    RETURN_IF_ERROR(RefuseAdapter(folder.lexically_normal()));
    ASSIGN_OR_RETURN(const ModelFiles formats, ModelFiles::Read(folder, kQuantizationFileNames));
    contents = formats.contents();
  }
  ASSIGN_OR_RETURN(contents[std::string(kConfigFile)], ReadFile(file));
  contents.emplace(kGenerationConfigFile, "{}");  // How it samples has no bearing on its size.
  return Checkpoint::WithRandomWeights(ModelFiles(std::move(contents)), draft_head);
}

std::string PlanRow(int ranks, const MemoryPlan& plan) {
  const auto gibibytes = [](int64_t bytes) { return static_cast<double>(bytes) / kGibibyte; };
  const std::string start =
      fmt::format("{:>4}  {:>8}  {:>7.1f}", ranks, plan.slices, gibibytes(plan.weight_bytes));
  if (!plan.shortfall.empty()) return fmt::format("{}  does not fit: {}\n", start, plan.shortfall);
  return fmt::format("{}  {:>7.1f}  {:>8.1f}  {:>10}  {:>11}\n", start,
                     gibibytes(plan.working_bytes), gibibytes(plan.kv_bytes), plan.kv_tokens,
                     plan.max_context);
}

}  // namespace

Status RunPlan(std::span<const std::string> arguments) {
  WorkerOptions options;
  std::optional<double> gpu_memory;
  FlagSet flags(
      "reprise plan",
      "Shows, from config.json alone, what a model takes of each GPU and how many tokens\n"
      "of KV cache are left, for each --tp.");
  flags.Add("model", &options.model.source,
            "A config.json, a checkpoint's folder, or a name on the hub");
  flags.Add("gpu-memory", &gpu_memory, "GiB on each GPU: 79 for an H100, 139 for an H200");
  flags.Add("max-context", &options.sizing.max_context,
            "Fit only if the cache holds so many tokens");
  flags.Add("slices", &options.model.slices, "As for a worker; raised where --tp needs more");
  flags.Add("draft", &options.sizing.draft, "As for a worker; off and ngram load no MTP layer");
  flags.Add("draft-model", &options.sizing.draft_model, "As for a worker");
  flags.Add("kv-dtype", &options.model.kv_dtype, "As for a worker");
  flags.Add("slots", &options.sizing.slots, "As for a worker");
  flags.Add("step-tokens", &options.sizing.step_tokens, "As for a worker");
  flags.Add("adapter-memory-gb", &options.adapters.memory_gb,
            "GiB for LoRA adapters, which count as working memory (default: none)");
  flags.ParseOrExit(arguments);
  if (const Status usage = Validate(options); !usage.ok()) {
    flags.ExitWithUsageError(MessageOf(usage));
  }
  if (!gpu_memory) flags.ExitWithUsageError("--gpu-memory is required");
  if (!(*gpu_memory > 0 && *gpu_memory <= kMostGibibytes)) {
    flags.ExitWithUsageError(fmt::format(
        "--gpu-memory is {}, and must be above 0 and at most {} GiB", *gpu_memory, kMostGibibytes));
  }

  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   OpenConfig(options.model.source, ChooseDraftHeadUse(options.sizing)));
  checkpoint.ExtendContextTo(options.sizing.max_context);
  RETURN_IF_ERROR(PrepareDrafts(options.sizing, ModelParts::kTextFiles, checkpoint));
  if (options.model.kv_dtype == "fp8") checkpoint.UseFp8Kv();
  const auto gpu_bytes = static_cast<int64_t>(*gpu_memory * kGibibyte);
  std::string rows;
  for (int ranks = 1; ranks <= kMaxSlices; ranks *= 2) {
    ASSIGN_OR_RETURN(const MemoryPlan plan,
                     PlanMemory(checkpoint, options.sizing, options.model.slices, ranks, gpu_bytes,
                                options.adapters.memory_bytes().value_or(0)));
    rows += PlanRow(ranks, plan);
  }
  fmt::print("{}, in GiB on each GPU of {:g}\n\n", options.model.source, *gpu_memory);
  fmt::print("--tp  --slices  weights  working  KV cache   KV tokens  max context\n{}", rows);
  return OkStatus();
}

}  // namespace reprise
