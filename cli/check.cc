#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/base/file.h"
#include "common/base/json_fields.h"
#include "common/chat/chat_template.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/support_check.h"
#include "common/checkpoint/token_settings.h"
#include "common/flags/flag_set.h"
#include "common/hub/hub.h"
#include "common/text/tokenizer.h"
#include "kernels/contract/weight_format.h"
#include "worker/model/checkpoint.h"
#include "worker/model/families/families.h"
#include "worker/model/families/quantization_config.h"

namespace reprise::cli {
namespace {

// Each of these says what it found in a model's files, or what is wrong there.
using Describer = StatusOr<std::string> (*)(const ModelFiles&);

StatusOr<std::string> DescribeLayers(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const ModelSpec spec, ReadModelSpec(files, WeightFormat::kBf16));
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  std::vector<std::string> lines = {fmt::format(
      "{} of {}, {} wide, for a context of {}", spec.layers.size(),
      config["model_type"].get<std::string>(), spec.hidden_size(), FormatCount(spec.max_context))};
  if (spec.extension) {
    lines.push_back(
        fmt::format("a context of up to {} with --max-context, under another fingerprint",
                    FormatCount(spec.extension->max_context)));
  }
  const LayerShapes shapes = spec.DeclareNeeds(RankShare()).shapes;
  for (const AttentionShape& shape : shapes.attention) {
    lines.push_back(fmt::format(
        "attention with {} heads of {} and {} KV heads{}", shape.heads, shape.head_dim,
        shape.kv_heads,
        shape.window == kNoWindow ? "" : fmt::format(", in a window of {}", shape.window)));
  }
  if (const auto& latent = shapes.latent) {
    lines.push_back(fmt::format(
        "latent attention with {} heads, over {} keys", latent->heads,
        latent->selects_keys() ? fmt::format("{} selected", latent->index_topk) : "all"));
  }
  if (const auto& delta = shapes.delta) {
    lines.push_back(fmt::format("Gated DeltaNet with {} value heads of {} and {} key heads",
                                delta->key_heads * delta->group, delta->value_dim,
                                delta->key_heads));
  }
  if (const auto& experts = shapes.experts) {
    lines.push_back(fmt::format("{} experts, of which a token takes {}", experts->routing.experts,
                                experts->routing.chosen));
  }
  if (spec.announces_draft_head) lines.emplace_back("an MTP layer, for drafts");
  if (spec.has_towers) lines.emplace_back("for text alone: the tower for images is not loaded");
  return fmt::format("{}", fmt::join(lines, "\n"));
}

StatusOr<std::string> DescribeWeights(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const NamedFormat named, ReadNamedFormat(files));
  if (named.by_module.empty()) return std::string(NameOf(named.format));
  std::map<std::string_view, int> modules;
  for (const auto& [module, format] : named.by_module) ++modules[NameOf(format)];
  std::string text;
  for (const auto& [name, count] : modules) text += fmt::format("{} in {} modules, ", name, count);
  return text + "bf16 elsewhere";
}

StatusOr<std::string> DescribeDefaults(const ModelFiles& files) {
  RETURN_IF_ERROR(RefuseOtherGenerationSettings(files));
  RETURN_IF_ERROR(ParseGenerationDefaults(files).status());
  return fmt::format("from {}", FileOfGenerationSettings(files));
}

StatusOr<std::string> DescribeTokenizer(const ModelFiles& files) {
  if (files.Find(kTokenizerFile) == nullptr) return "none, so prompts must be token ids";
  ASSIGN_OR_RETURN(const Json file, ReadWholeTokenizer(files));
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromParsedJson(file));
  return fmt::format("{} tokens", FormatCount(tokenizer->vocab_size()));
}

StatusOr<std::string> DescribeChat(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const auto chat_template, ChatTemplate::Load(files));
  if (chat_template == nullptr) return "no template, so chats are refused";
  const ReplyFormat format = chat_template->reply_format();
  return fmt::format("{}, {} reasoning",
                     format.calls != nullptr
                         ? fmt::format("tool calls in the format {}", format.calls->name)
                         : "no known format of tool calls",
                     format.reasoning != nullptr ? "with" : "without");
}

struct Edit {
  Json::json_pointer key;
  bool sets_zero = false;  // Otherwise the key is removed. Some keys' defaults are refused too.
};

// The edits of `object` that might get past `refusal`.
std::vector<Edit> EditsToTry(const Json& object, const Status& refusal) {
  constexpr size_t kMostEdits = 256;
  std::vector<Edit> edits;
  for (const Json::json_pointer& place :
       {Json::json_pointer(), Json::json_pointer("/text_config")}) {
    if (!object.contains(place) || !object[place].is_object()) continue;
    for (const auto& [key, value] : object[place].items()) {
      if (edits.size() >= kMostEdits) return edits;
      edits.push_back({place / key});
      if (value.is_number() && MessageOf(refusal).find(key) != std::string::npos) {
        edits.push_back({place / key, true});
      }
    }
  }
  return edits;
}

// A reader stops at the first thing that it lacks. To find the next, this takes out of `file` the
// key that caused it, for as long as there is one.
std::vector<Status> FurtherRefusals(Describer describe, const ModelFiles& files,
                                    std::string_view file, Status last) {
  std::vector<Status> refusals;
  Json object = files.ParseObject(file).value_or(Json::object());
  ModelFiles::Contents contents = files.contents();
  if (const auto large = contents.find(kTokenizerFile); large != contents.end())
    contents.erase(large);
  std::vector<Edit> edits = EditsToTry(object, last);
  for (size_t index = 0; index < edits.size() && absl::IsUnimplemented(last);) {
    const auto [key, sets_zero] = edits[index++];
    Json edited = object;
    if (sets_zero) {
      edited[key] = 0;
    } else {
      edited[key.parent_pointer()].erase(key.back());
    }
    contents[std::string(file)] = DumpJson(edited);
    const Status next = describe(ModelFiles(contents)).status();
    if (next.ok()) break;
    if (next == last || !absl::IsUnimplemented(next) ||
        MessageOf(next).find(key.back()) != std::string::npos)
      continue;
    refusals.push_back(last = next);
    object = std::move(edited);
    edits = EditsToTry(object, last);
    index = 0;
  }
  return refusals;
}

// Adds a row for each part of the model that can run, and returns what is wrong with the others.
std::vector<Status> Examine(const ModelFiles& files, Table& table) {
  struct Part {
    std::string name;
    Describer describe;
    std::string_view file;  // If its keys are read one by one.
  };
  const Part parts[] = {{"layers", DescribeLayers, kConfigFile},
                        {"weights", DescribeWeights},
                        {"defaults", DescribeDefaults, FileOfGenerationSettings(files)},
                        {"tokenizer", DescribeTokenizer},
                        {"chat", DescribeChat}};
  std::vector<Status> faults;
  for (auto [name, describe, file] : parts) {
    const StatusOr<std::string> text = describe(files);
    if (text.ok()) {
      for (const absl::string_view line : absl::StrSplit(*text, '\n')) {
        table.AddRow({std::exchange(name, ""), std::string(line)});
      }
    } else if (std::ranges::count(faults, text.status()) == 0) {
      faults.push_back(text.status());
      for (const Status& more : FurtherRefusals(describe, files, file, text.status()))
        faults.push_back(more);
    }
  }
  if (!faults.empty()) return faults;
  // Whether the parts fit together.
  if (const Status whole = Checkpoint::WithRandomWeights(files).status(); !whole.ok())
    return {whole};
  return {};
}

// Those that a model usually has, or that may say more of it.
std::vector<std::string_view> UnseenFiles(const ModelFiles& files, const Json& config) {
  std::vector names = {kGenerationConfigFile, kTokenizerFile, kTokenizerConfigFile};
  if (files.Find(kTokenizerConfigFile) == nullptr) names.push_back(kChatTemplateFile);
  if (files.contents().size() == 1 && Member(config, "quantization_config") == nullptr) {
    names.insert(names.end(), kQuantizationFileNames.begin(), kQuantizationFileNames.end());
  }
  std::erase_if(names, [&](std::string_view name) { return files.Find(name) != nullptr; });
  return names;
}

}  // namespace

Status RunCheck(Arguments arguments) {
  std::string model;
  FlagSet flags("reprise check",
                "Says, from a model's small files alone, what would be run, or names all that\n"
                "cannot be. Needs no weights and no GPU.");
  flags.Add("model", &model, "A checkpoint's folder, a name on the hub, or a config.json alone");
  flags.ParseOrExit(arguments);
  if (model.empty()) flags.ExitWithUsageError("--model is missing");

  ModelFiles files;
  Status adapter;
  if (std::error_code error; std::filesystem::is_regular_file(model, error)) {
    ASSIGN_OR_RETURN(std::string config, ReadFile(model));
    files = ModelFiles(ModelFiles::Contents{{std::string(kConfigFile), std::move(config)}});
  } else {
    ASSIGN_OR_RETURN(const auto folder,
                     ResolveModel(model, ModelParts::kTextFiles, CheckModelSpec));
    ASSIGN_OR_RETURN(files, ModelFiles::Read(folder));
    adapter = RefuseAdapter(folder);
  }
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));

  Table table({"part", "what would run"});
  std::vector<Status> faults = Examine(files, table);
  if (!adapter.ok()) faults.push_back(adapter);
  fmt::print("{}", table.ToString());
  if (const auto unseen = UnseenFiles(files, config); !unseen.empty()) {
    fmt::print("\nNot seen, and so not checked: {}.\n", fmt::join(unseen, ", "));
  }
  if (faults.empty()) {
    fmt::print(
        "\nReprise can run this model. A worker checks the weights and its device's limits.\n");
    return OkStatus();
  }
  fmt::print("\n");
  for (const Status& fault : faults) fmt::print("{}\n", EscapeControls(MessageOf(fault)));
  return Unimplemented("{} cannot be run", model);
}

}  // namespace reprise::cli
