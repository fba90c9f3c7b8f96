#include "worker/adapters/peft_folder.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/file.h"
#include "common/chat/template_files.h"
#include "worker/adapters/peft_config.h"
#include "worker/model/weights/tensor_source.h"
#include "worker/model/weights/towers.h"

namespace reprise {
namespace {

using Path = std::filesystem::path;

constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";
constexpr std::string_view kSuffixOfMatrix = ".weight";
constexpr uintmax_t kMostTextBytes = 1 << 20;

// The real path of a regular file of the folder.
StatusOr<Path> Locate(const Path& folder, const Path& root, std::string_view name) {
  std::error_code error;
  const Path real_root = root.empty() ? root : canonical(root, error);
  if (error) return NotFound("cannot use --adapter-root: {}", error.message());
  const Path given = real_root / folder / name;
  Path file = canonical(given, error);
  const bool exists = !error;
  if (!exists) file = weakly_canonical(given, error);
  if (!root.empty() && std::ranges::mismatch(real_root, file).in1 != real_root.end()) {
    return PermissionDenied("{} is not under --adapter-root", name);
  }
  if (!exists || !is_regular_file(file, error)) return NotFound("there is no file {}", name);
  return file;
}

StatusOr<std::string> ReadText(const Path& folder, const Path& root, std::string_view name) {
  ASSIGN_OR_RETURN(const Path file, Locate(folder, root, name));
  if (std::error_code error; file_size(file, error) > kMostTextBytes) {
    return InvalidArgument("{} is over the limit of {} bytes", name, kMostTextBytes);
  }
  return ReadFile(file);
}

StatusOr<PeftConfig> ReadConfig(const Path& folder, const Path& root) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(folder, root, kAdapterConfigFile));
  const StatusOr<Json> json = ParseJson(text);
  StatusOr<PeftConfig> config = json.ok() ? PeftConfig::Parse(*json) : json.status();
  RETURN_IF_ERROR(WithContext(config.status(), kAdapterConfigFile));
  return config;
}

// Trainers save the tokenizer beside an adapter. Tokens that they add come with embeddings, which
// are refused, but a template of its own leaves no trace in the tensors.
Status RefuseOtherTemplate(const Path& folder, const Path& root, const ModelFiles& model) {
  ModelFiles::Contents contents;
  if (StatusOr<std::string> text = ReadText(folder, root, kChatTemplateFile); text.ok()) {
    contents.emplace(kChatTemplateFile, *std::move(text));
  } else if (!absl::IsNotFound(text.status())) {
    return text.status();
  }
  ASSIGN_OR_RETURN(const auto own, FindChatTemplate(ModelFiles(std::move(contents))));
  if (!own) return OkStatus();
  ASSIGN_OR_RETURN(const auto served, FindChatTemplate(model));
  if (served && absl::StripAsciiWhitespace(served->text) == absl::StripAsciiWhitespace(own->text)) {
    return OkStatus();
  }
  return Unimplemented(
      "{} is not the model's template, and an adapter cannot have its own: serve the model with "
      "it as --chat-template, or take it out of the folder",
      kChatTemplateFile);
}

StatusOr<Safetensors> OpenTensors(const Path& folder, const Path& root) {
  const StatusOr<Path> file = Locate(folder, root, kAdapterWeightsFile);
  if (file.ok()) return Safetensors::OpenFile(*file);
  if (!Locate(folder, root, "adapter_model.bin").ok()) return file.status();
  return Unimplemented("adapter_model.bin is a pickle: save the adapter as {}",
                       kAdapterWeightsFile);
}

// The modules that have factors. Those of a tower for images change no text, and are left out.
StatusOr<std::set<std::string>> ListModules(const Safetensors& files, bool has_towers) {
  std::set<std::string> modules;
  for (const auto& [name, tensor] : files.tensors()) {
    if (!name.starts_with(kPrefix) || name.size() <= kPrefix.size() + kSuffixOfA.size() ||
        !(name.ends_with(kSuffixOfA) || name.ends_with(kSuffixOfB))) {
      return Unimplemented("the tensor {:.200} is not supported, only lora_A and lora_B weights",
                           name);
    }
    modules.insert(name.substr(kPrefix.size(), name.size() - kPrefix.size() - kSuffixOfA.size()));
  }
  if (has_towers) std::erase_if(modules, IsInTower);
  return modules;
}

StatusOr<std::vector<Bf16>> ReadFactor(const StoredTensors& stored, const TensorInfo& tensor) {
  RETURN_IF_ERROR(stored.Check(tensor));
  std::vector<Bf16> values;
  RETURN_IF_ERROR(stored.Read({tensor, {0, tensor.rows}, {0, tensor.columns}}, values));
  if (std::ranges::all_of(values, [](Bf16 value) { return std::isfinite(ToFloat(value)); })) {
    return values;
  }
  return InvalidArgument("{} holds a value that is not finite", tensor.name);
}

StatusOr<LowRank> ReadModule(const StoredTensors& stored, const PeftConfig& config,
                             const std::string& module, const TensorInfo& matrix) {
  ASSIGN_OR_RETURN(const std::optional<PeftConfig::Setting> setting, config.For(module));
  if (!setting) {
    return InvalidArgument("{} has tensors, and {} does not target it", module, kAdapterConfigFile);
  }
  const auto factor = [&](std::string_view suffix, int rows, int columns) {
    const std::string name = fmt::format("{}{}{}", kPrefix, module, suffix);
    return ReadFactor(stored, {name, TensorKind::kMatrix, rows, columns});
  };
  LowRank factors = {.rank = setting->rank, .scale = setting->scale};
  ASSIGN_OR_RETURN(factors.a, factor(kSuffixOfA, factors.rank, matrix.columns));
  ASSIGN_OR_RETURN(factors.b, factor(kSuffixOfB, matrix.rows, factors.rank));
  return factors;
}

// peft would give such a module fresh factors, which may be random.
Status RefuseMissingModules(const AdapterWeights& weights, const PeftConfig& config,
                            const AdapterLayout& layout) {
  for (const auto& [name, matrix] : layout.matrices()) {
    if (weights.contains(name)) continue;
    const std::string module = name.substr(0, name.size() - kSuffixOfMatrix.size());
    ASSIGN_OR_RETURN(const std::optional<PeftConfig::Setting> setting, config.For(module));
    if (setting) {
      return InvalidArgument("{} targets {}, which has no tensors", kAdapterConfigFile, module);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<AdapterWeights> ReadPeftFolder(const Path& folder, const Path& root,
                                        const Checkpoint& checkpoint, const AdapterLayout& layout) {
  ASSIGN_OR_RETURN(const PeftConfig config, ReadConfig(folder, root));
  RETURN_IF_ERROR(RefuseOtherTemplate(folder, root, checkpoint.files()));
  ASSIGN_OR_RETURN(Safetensors files, OpenTensors(folder, root));
  const bool has_towers = checkpoint.spec().has_towers;
  ASSIGN_OR_RETURN(const std::set<std::string> modules, ListModules(files, has_towers));
  if (modules.empty()) return InvalidArgument("{} adapts no layer", kAdapterWeightsFile);

  const StoredTensors stored(std::move(files));
  AdapterWeights weights;
  bool has_models_names = true;
  for (const std::string& module : modules) {
    const std::string in_model = has_towers ? NameInTextModel(module) : module;
    has_models_names &= in_model == module;
    const auto matrix = layout.matrices().find(in_model + std::string(kSuffixOfMatrix));
    if (matrix == layout.matrices().end()) {
      return Unimplemented(
          "{:.200} takes no adapter: only this model's linear layers of dense attention and FFNs "
          "do",
          module);
    }
    if (weights.contains(matrix->first)) return InvalidArgument("{} has two names", in_model);
    ASSIGN_OR_RETURN(weights[matrix->first], ReadModule(stored, config, module, matrix->second));
  }
  if (has_models_names) RETURN_IF_ERROR(RefuseMissingModules(weights, config, layout));
  RETURN_IF_ERROR(stored.files().CheckUnchanged());
  return weights;
}

}  // namespace reprise
