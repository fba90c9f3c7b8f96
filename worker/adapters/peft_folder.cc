#include "worker/adapters/peft_folder.h"

#include <fcntl.h>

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
#include "common/base/unique_fd.h"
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
constexpr std::string_view kTextModelPrefix = "model.";
constexpr uintmax_t kMostConfigBytes = 1 << 20;
constexpr uintmax_t kMostTokenizerBytes = 16 << 20;  // Its settings list every added token.

struct FoundFile {
  UniqueFd handle;
  Path path;  // Good while `handle` is open.
};

// A regular file of the folder. Under a root, it is checked and read through one descriptor, so a
// link that takes its place meanwhile changes nothing.
StatusOr<FoundFile> Locate(const Path& folder, const Path& root, std::string_view name) {
  std::error_code error;
  const Path real_root = root.empty() ? root : canonical(root, error);
  if (error) return NotFound("cannot use --adapter-root: {}", error.message());
  Path path = real_root / folder / name;
  UniqueFd handle(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!root.empty()) {
    if (handle) path = fmt::format("/proc/self/fd/{}", handle.get());
    const Path real = handle ? read_symlink(path, error) : weakly_canonical(path, error);
    if (std::ranges::mismatch(real_root, real).in1 != real_root.end()) {
      return PermissionDenied("{} is not under --adapter-root", name);
    }
  }
  if (!handle || !is_regular_file(path, error)) return NotFound("there is no file {}", name);
  return FoundFile{std::move(handle), std::move(path)};
}

StatusOr<std::string> ReadText(const Path& folder, const Path& root, std::string_view name,
                               uintmax_t most_bytes) {
  ASSIGN_OR_RETURN(const FoundFile file, Locate(folder, root, name));
  if (std::error_code error; file_size(file.path, error) > most_bytes) {
    return InvalidArgument("{} is over the limit of {} bytes", name, most_bytes);
  }
  StatusOr<std::string> text = ReadFile(file.path);
  RETURN_IF_ERROR(WithContext(text.status(), name));
  return text;
}

StatusOr<PeftConfig> ReadConfig(const Path& folder, const Path& root) {
  ASSIGN_OR_RETURN(const std::string text,
                   ReadText(folder, root, kAdapterConfigFile, kMostConfigBytes));
  const StatusOr<Json> json = ParseJson(text);
  StatusOr<PeftConfig> config = json.ok() ? PeftConfig::Parse(*json) : json.status();
  RETURN_IF_ERROR(WithContext(config.status(), kAdapterConfigFile));
  return config;
}

// Trainers save the tokenizer beside an adapter. Tokens that they add come with embeddings, which
// are refused, but a template of its own leaves no trace in the tensors.
Status RefuseOtherTemplate(const Path& folder, const Path& root, const ModelFiles& model) {
  ModelFiles::Contents contents;
  for (const std::string_view name : {kDefaultTemplateFile, kChatTemplateFile, kTokenizerConfigFile,
                                      kChatTemplateJsonFile, kToolTemplateFile}) {
    StatusOr<std::string> text = ReadText(folder, root, name, kMostTokenizerBytes);
    if (absl::IsNotFound(text.status())) continue;
    ASSIGN_OR_RETURN(contents[std::string(name)], std::move(text));
  }
  ASSIGN_OR_RETURN(const auto own, FindChatTemplate(ModelFiles(std::move(contents))));
  if (!own) return OkStatus();
  ASSIGN_OR_RETURN(const auto served, FindChatTemplate(model));
  const auto differ = [](const std::string& a, const std::string& b) {
    return absl::StripAsciiWhitespace(a) != absl::StripAsciiWhitespace(b);
  };
  const auto refuse = [](std::string_view file) {
    return Unimplemented(
        "the chat template in {} is not the model's, and an adapter cannot have its own: serve the "
        "model with it as --chat-template, or take it out of the folder",
        file);
  };
  if (!served || differ(own->text, served->text)) return refuse(own->file);
  if (own->text_for_tools &&
      differ(*own->text_for_tools, served->text_for_tools.value_or(served->text))) {
    return refuse(own->file_for_tools);
  }
  return OkStatus();
}

StatusOr<Safetensors> OpenTensors(const Path& folder, const Path& root) {
  const StatusOr<FoundFile> file = Locate(folder, root, kAdapterWeightsFile);
  if (file.ok()) {
    StatusOr<Safetensors> tensors = Safetensors::OpenFile(file->path);
    RETURN_IF_ERROR(WithContext(tensors.status(), kAdapterWeightsFile));
    return tensors;
  }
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

// peft would give such a module fresh factors, which may be random. The folder has
// `text_prefix` where the model has kTextModelPrefix.
Status RefuseMissingModules(const AdapterWeights& weights, const PeftConfig& config,
                            const AdapterLayout& layout, const std::string& text_prefix) {
  for (const auto& [name, matrix] : layout.matrices()) {
    if (weights.contains(name)) continue;
    std::string module = name.substr(0, name.size() - kSuffixOfMatrix.size());
    if (module.starts_with(kTextModelPrefix))
      module.replace(0, kTextModelPrefix.size(), text_prefix);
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
  std::string text_prefix(kTextModelPrefix);
  for (const std::string& module : modules) {
    const std::string in_model = has_towers ? NameInTextModel(module) : module;
    text_prefix = module.substr(0, module.size() + kTextModelPrefix.size() - in_model.size());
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
  RETURN_IF_ERROR(RefuseMissingModules(weights, config, layout, text_prefix));
  RETURN_IF_ERROR(stored.files().CheckUnchanged());
  return weights;
}

}  // namespace reprise
