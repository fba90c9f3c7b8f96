// The small text files of a Hugging Face checkpoint: all of a model but its weights.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/sha256.h"
#include "common/base/status.h"

namespace reprise {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationConfigFile = "generation_config.json";
inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::string_view kSpecialTokensFile = "special_tokens_map.json";
inline constexpr std::string_view kChatTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kChatTemplateJsonFile = "chat_template.json";

inline constexpr std::string_view kAddedTokensFile = "added_tokens.json";
inline constexpr std::string_view kDefaultTemplateFile = "additional_chat_templates/default.jinja";
inline constexpr std::string_view kToolTemplateFile = "additional_chat_templates/tool_use.jinja";
inline constexpr std::string_view kModelOptFile = "hf_quant_config.json";
inline constexpr std::string_view kGptqFile = "quantize_config.json";
inline constexpr std::string_view kAwqFile = "quant_config.json";
inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";

// The files in the fingerprint. Another name here would move that of every model with such a file.
inline constexpr std::array kModelFileNames = {
    kConfigFile,        kGenerationConfigFile, kTokenizerFile,       kTokenizerConfigFile,
    kSpecialTokensFile, kChatTemplateFile,     kChatTemplateJsonFile};

// Where a checkpoint names its weights' format, if config.json does not.
inline constexpr std::array kQuantizationFileNames = {kModelOptFile, kGptqFile, kAwqFile};

// The files that are read, and are not in the fingerprint.
inline constexpr std::array kExtraFileNames = {
    kAddedTokensFile, kDefaultTemplateFile, kToolTemplateFile, kModelOptFile, kGptqFile, kAwqFile};

// Any of the files may be absent: whoever needs one says so. Immutable.
class ModelFiles {
 public:
  using Contents = std::map<std::string, std::string, std::less<>>;  // By file name.

  // Reads those of kModelFileNames and kExtraFileNames, or of `names`, that `folder` holds.
  // NOT_FOUND if there is no such folder. A file that is there and cannot be read is an error.
  // The first of these makes a tokenizer.json of Kimi's tiktoken.model, if the folder has none.
  static StatusOr<ModelFiles> Read(const std::filesystem::path& folder);
  static StatusOr<ModelFiles> Read(const std::filesystem::path& folder,
                                   std::span<const std::string_view> names);

  ModelFiles() = default;
  // Drops byte-order marks and ends every line with LF.
  explicit ModelFiles(Contents contents);

  // What a worker sends to a scheduler, which builds an equal object from it.
  const Contents& contents() const { return contents_; }

  // Whether the tokenizer must be made from kTiktokenFile.
  bool NeedsTiktokenFile() const;

  // Null if the file is absent.
  const std::string* Find(std::string_view name) const;

  // The object that a JSON file holds, or an empty one if it is absent. Errors name the file.
  StatusOr<Json> ParseObject(std::string_view name) const;

  // Of what kModelFileNames say: the spacing of JSON and the order of its keys make no difference.
  StatusOr<Sha256Digest> Hash() const;

 private:
  Contents contents_;
};

// The most ids whose probabilities the sampler's fixed-point sums can hold.
inline constexpr int kMaxVocabulary = 1 << 23;

// One more than the highest id in a parsed tokenizer.json.
StatusOr<int> CountTokenIds(const Json& tokenizer);

}  // namespace reprise
