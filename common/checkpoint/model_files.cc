#include "common/checkpoint/model_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_replace.h"
#include "common/base/file.h"
#include "common/base/json_fields.h"
#include "common/checkpoint/presence.h"
#include "common/checkpoint/tiktoken_file.h"

namespace reprise {
namespace {

// Adds `value` in a form that neither spacing nor the order of keys can change.
void HashJson(const Json& value, Sha256& hash) {
  if (value.is_object()) {
    std::vector<std::pair<std::string_view, const Json*>> members;
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
      members.emplace_back(key, &member);
    }
    std::ranges::sort(members);
    hash.Add("{").AddInteger(members.size());
    for (const auto& [key, member] : members) HashJson(*member, hash.AddField(key));
  } else if (value.is_array()) {
    hash.Add("[").AddInteger(value.size());
    for (const Json& element : value) HashJson(element, hash);
  } else if (value.is_string()) {
    hash.Add("\"").AddField(value.get_ref<const std::string&>());
  } else {
    hash.Add("=").AddField(DumpJson(value));
  }
}

}  // namespace

StatusOr<ModelFiles> ModelFiles::Read(const std::filesystem::path& folder) {
  std::vector<std::string_view> names(kModelFileNames.begin(), kModelFileNames.end());
  names.insert(names.end(), kExtraFileNames.begin(), kExtraFileNames.end());
  ASSIGN_OR_RETURN(ModelFiles files, Read(folder, names));
  if (!files.NeedsTiktokenFile()) return files;
  ASSIGN_OR_RETURN(const ModelFiles lists, Read(folder, std::array{kTiktokenFile}));
  if (const std::string* list = lists.Find(kTiktokenFile)) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(kTokenizerConfigFile));
    ASSIGN_OR_RETURN(files.contents_[std::string(kTokenizerFile)],
                     ConvertKimisTokenizer(*list, settings));
  }
  return files;
}

StatusOr<ModelFiles> ModelFiles::Read(const std::filesystem::path& folder,
                                      std::span<const std::string_view> names) {
  ASSIGN_OR_RETURN(const bool is_folder, IsPresent(folder / "."));
  if (!is_folder) return NotFound("{} is not a folder", folder.string());
  Contents contents;
  for (const std::string_view name : names) {
    // A link that leads nowhere is a damaged file, not an absent one.
    ASSIGN_OR_RETURN(const bool present, IsPresent(folder / name, BrokenLink::kPresent));
    if (!present) continue;
    ASSIGN_OR_RETURN(contents[std::string(name)], ReadFile(folder / name));
  }
  return ModelFiles(std::move(contents));
}

ModelFiles::ModelFiles(Contents contents) : contents_(std::move(contents)) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  for (auto& [name, text] : contents_) {
    while (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (text.find('\r') != std::string::npos) {
      absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
    }
  }
}

bool ModelFiles::NeedsTiktokenFile() const {
  if (Find(kTokenizerFile) != nullptr) return false;
  const StatusOr<Json> settings = ParseObject(kTokenizerConfigFile);  // Its readers report faults.
  return settings.ok() && NamesKimisTokenizer(*settings);
}

const std::string* ModelFiles::Find(std::string_view name) const {
  const auto file = contents_.find(name);
  return file == contents_.end() ? nullptr : &file->second;
}

StatusOr<Json> ModelFiles::ParseObject(std::string_view name) const {
  const std::string* text = Find(name);
  if (text == nullptr) return Json::object();
  StatusOr<Json> value = ParseJson(*text);
  if (!value.ok()) return WithContext(value.status(), name);
  if (!value->is_object()) return InvalidArgument("{} does not hold a JSON object", name);
  return value;
}

StatusOr<Sha256Digest> ModelFiles::Hash() const {
  Sha256 hash;
  for (const auto& [name, text] : contents_) {
    if (std::ranges::count(kModelFileNames, name) == 0) continue;
    hash.AddField(name);
    if (name.ends_with(".json")) {
      ASSIGN_OR_RETURN(const Json object, ParseObject(name));
      HashJson(object, hash);
    } else {
      hash.AddField(text);
    }
  }
  return hash.Finish();
}

StatusOr<int> CountTokenIds(const Json& tokenizer) {
  int count = 0;
  const auto include = [&count](const Json* id) {
    if (id == nullptr || !id->is_number_unsigned() || id->get<uint64_t>() >= kMaxVocabulary) {
      return InvalidArgument("{}: {} is not a token id", kTokenizerFile, Excerpt(id));
    }
    count = std::max(count, id->get<int>() + 1);
    return OkStatus();
  };
  const Json* model = Member(tokenizer, "model");
  const Json* vocabulary = model != nullptr ? Member(*model, "vocab") : nullptr;
  if (vocabulary == nullptr || !vocabulary->is_object() || vocabulary->empty()) {
    return InvalidArgument("{} has no BPE vocabulary in model.vocab", kTokenizerFile);
  }
  for (const Json& id : *vocabulary) RETURN_IF_ERROR(include(&id));
  if (const Json* added = Member(tokenizer, "added_tokens")) {
    for (const Json& token : *added) RETURN_IF_ERROR(include(Member(token, "id")));
  }
  return count;
}

}  // namespace reprise
