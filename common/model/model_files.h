// The small text files of a Hugging Face checkpoint: all of a model but its weights.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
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

inline constexpr std::array kModelFileNames = {
    kConfigFile,        kGenerationConfigFile, kTokenizerFile,       kTokenizerConfigFile,
    kSpecialTokensFile, kChatTemplateFile,     kChatTemplateJsonFile};

// Any of the files may be absent: whoever needs one says so. Immutable.
class ModelFiles {
 public:
  using Contents = std::map<std::string, std::string, std::less<>>;  // By file name.

  // Reads those of kModelFileNames that `folder` holds. NOT_FOUND if there is no such folder.
  static StatusOr<ModelFiles> Read(const std::filesystem::path& folder);

  ModelFiles() = default;
  // Drops byte-order marks and ends every line with LF.
  explicit ModelFiles(Contents contents);

  // What a worker sends to a scheduler, which builds an equal object from it.
  const Contents& contents() const { return contents_; }

  // Null if the file is absent.
  const std::string* Find(std::string_view name) const;

  // The object that a JSON file holds, or an empty one if it is absent. Errors name the file.
  StatusOr<Json> ParseObject(std::string_view name) const;

  // Of what the files say: the spacing of JSON and the order of its keys make no difference.
  StatusOr<Sha256Digest> Hash() const;

 private:
  Contents contents_;
};

// The most ids whose probabilities the sampler's fixed-point sums can hold.
inline constexpr int kMaxVocabulary = 1 << 23;

// One more than the highest id in tokenizer.json.
StatusOr<int> CountTokenIds(const ModelFiles& files);

}  // namespace reprise
