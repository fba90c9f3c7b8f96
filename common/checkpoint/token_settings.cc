#include "common/checkpoint/token_settings.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "common/base/json_fields.h"
#include "common/text/spelling.h"

namespace reprise {
namespace {

constexpr std::string_view kListedTokensKey = "added_tokens_decoder";
constexpr std::array<std::string_view, 7> kStandardNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};
// Finding a key of an object takes linear time, so this bounds the work. Real models have dozens.
constexpr size_t kMostNames = 4096;

struct Token {
  std::string content;
  bool special = false;
  std::optional<bool> normalized;  // Unless it is given, the opposite of `special`.
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
  bool is_implied = false;  // By the tokenizer's class. No file spells it out.
};

// Classes of transformers that build a tokenizer of their own around the vocabulary.
enum class TokenizerClass { kQwen2, kGpt2, kOther };

// A token is written as its text, which stands for a special one, or as an object.
StatusOr<Token> ReadToken(const Json& given, std::string_view file, std::string_view name) {
  if (given.is_string()) return Token{.content = given.get<std::string>(), .special = true};
  const Json* content = Member(given, "content");
  if (content == nullptr || !content->is_string()) {
    return InvalidArgument("{}: {} is {}, and must be a token's text", file, name, Excerpt(&given));
  }
  JsonFields fields(given, fmt::format("{}: {}.", file, name));
  Token token{.content = content->get<std::string>(),
              .special = fields.Boolean("special").value_or(file == kSpecialTokensFile),
              .normalized = fields.Boolean("normalized"),
              .single_word = fields.Boolean("single_word").value_or(false),
              .lstrip = fields.Boolean("lstrip").value_or(false),
              .rstrip = fields.Boolean("rstrip").value_or(false)};
  RETURN_IF_ERROR(fields.status());
  return token;
}

StatusOr<TokenizerClass> FindTokenizerClass(const ModelFiles& files, const Json& settings) {
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  const std::string type = JsonFields(config).String("model_type").value_or("");
  const std::string name = JsonFields(settings)
                               .String("tokenizer_class")
                               .value_or(JsonFields(config).String("tokenizer_class").value_or(""));
  if (type == "qwen2" || name.starts_with("Qwen2Tokenizer") ||
      (name.empty() && type.starts_with("qwen3"))) {
    return TokenizerClass::kQwen2;
  }
  return name.starts_with("GPT2Tokenizer") ? TokenizerClass::kGpt2 : TokenizerClass::kOther;
}

// The special tokens of a model's settings, in the order in which new ones are numbered.
class SpecialTokens {
 public:
  static StatusOr<SpecialTokens> Read(const ModelFiles& files) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(kTokenizerConfigFile));
    SpecialTokens tokens;
    ASSIGN_OR_RETURN(tokens.class_, FindTokenizerClass(files, settings));
    tokens.NameThoseOfTheClass();
    RETURN_IF_ERROR(tokens.ReadFileOfTokens(settings, kTokenizerConfigFile));
    if (Member(settings, kListedTokensKey) == nullptr) {
      ASSIGN_OR_RETURN(const Json older, files.ParseObject(kSpecialTokensFile));
      RETURN_IF_ERROR(tokens.ReadFileOfTokens(older, kSpecialTokensFile));
    }
    return tokens;
  }

  TokenizerClass tokenizer_class() const { return class_; }

  NamedTokens Named() const {
    NamedTokens named;
    for (const auto& [name, token] : named_) {
      if (token) named[name] = token->content;
    }
    return named;
  }

  std::vector<Token> All() const {
    std::vector<Token> all;
    for (const auto& [name, token] : named_) {
      if (!token) continue;
      all.push_back(*token);
      all.back().special = true;
    }
    all.insert(all.end(), unnamed_.begin(), unnamed_.end());
    return all;
  }

 private:
  void NameThoseOfTheClass() {
    for (const std::string_view name : kStandardNames) named_.emplace_back(name, std::nullopt);
    if (class_ == TokenizerClass::kOther) return;
    for (const char* name :
         {"eos_token", "unk_token", class_ == TokenizerClass::kQwen2 ? "pad_token" : "bos_token"}) {
      Slot(name) = Token{.content = "<|endoftext|>", .special = true, .is_implied = true};
    }
  }

  Status ReadFileOfTokens(const Json& settings, std::string_view file) {
    if (const Json* saved = Member(settings, "model_specific_special_tokens")) {
      RETURN_IF_ERROR(ReadGroup(*saved, file, "model_specific_special_tokens"));
    }
    for (const auto& [name, value] : settings.get_ref<const Json::object_t&>()) {
      // Flags such as add_bos_token end in the same way.
      const bool is_token = value.is_string() || Member(value, "content") != nullptr;
      if (std::ranges::count(kStandardNames, name) > 0 || (name.ends_with("_token") && is_token)) {
        RETURN_IF_ERROR(Name(name, value, file));
      }
    }
    const Json* extra = Member(settings, "extra_special_tokens");
    if (extra != nullptr) RETURN_IF_ERROR(ReadGroup(*extra, file, "extra_special_tokens"));
    // The older spelling of the list, which the newer one hides.
    const Json* additional = Member(settings, "additional_special_tokens");
    if (additional == nullptr || has_list_ || extra != nullptr) return OkStatus();
    return ReadGroup(*additional, file, "additional_special_tokens");
  }

  // A list of tokens, or an object from names to tokens.
  Status ReadGroup(const Json& group, std::string_view file, std::string_view key) {
    if (group.is_object()) {
      for (const auto& [name, value] : group.get_ref<const Json::object_t&>()) {
        RETURN_IF_ERROR(Name(name, value, file));
      }
      return OkStatus();
    }
    if (!group.is_array()) return WithContext(BadMember(key, &group, "a list of tokens"), file);
    has_list_ = true;
    for (const Json& value : group) {
      ASSIGN_OR_RETURN(unnamed_.emplace_back(), ReadToken(value, file, key));
    }
    return OkStatus();
  }

  Status Name(const std::string& name, const Json& value, std::string_view file) {
    if (name == "messages" || name == "tools" || name == "documents" ||
        name == "add_generation_prompt") {
      return InvalidArgument("{}: a token is named {}, which is a field of the chat", file, name);
    }
    if (named_.size() == kMostNames) {
      return InvalidArgument("{} names more than {} tokens", file, kMostNames);
    }
    std::optional<Token>& slot = Slot(name);
    slot.reset();
    if (value.is_null()) return OkStatus();
    ASSIGN_OR_RETURN(slot, ReadToken(value, file, name));
    return OkStatus();
  }

  std::optional<Token>& Slot(std::string_view name) {
    for (auto& [known, token] : named_) {
      if (known == name) return token;
    }
    return named_.emplace_back(name, std::nullopt).second;
  }

  TokenizerClass class_ = TokenizerClass::kOther;
  std::vector<std::pair<std::string, std::optional<Token>>> named_;
  std::vector<Token> unnamed_;
  bool has_list_ = false;
};

bool Normalizes(const Json* normalizer) {
  if (normalizer == nullptr) return false;
  const Json* steps = Member(*normalizer, "normalizers");
  return steps == nullptr || !steps->empty();
}

// Edits the "added_tokens" of a tokenizer.json. What is malformed there is left for its reader.
class AddedTokenList {
 public:
  explicit AddedTokenList(Json& tokenizer)
      : has_normalizer_(Normalizes(Member(tokenizer, "normalizer"))),
        entries_(tokenizer["added_tokens"]) {
    const Json* model = Member(tokenizer, "model");
    if (const Json* vocabulary = model != nullptr ? Member(*model, "vocab") : nullptr) {
      for (const auto& item : vocabulary->items()) {
        if (item.value().is_number_unsigned()) ids_[item.key()] = item.value().get<size_t>();
      }
    }
    for (size_t index = 0; index < entries_.size(); ++index) {
      const std::string content = JsonFields(entries_[index]).String("content").value_or("");
      if (content.empty()) continue;
      entry_of_[content] = index;
      ids_.try_emplace(content, ids_.size());
    }
  }

  bool IsAdded(const std::string& content) const { return entry_of_.contains(content); }
  bool HasId(const std::string& content) const { return ids_.contains(content); }

  // Null if the token is not an added one.
  const Json* Find(const std::string& content) const {
    return IsAdded(content) ? &entries_[entry_of_.at(content)] : nullptr;
  }

  // Adds the token, or replaces its flags.
  void Put(const Token& token) {
    if (token.content.empty()) return;
    const auto [place, is_new] = entry_of_.try_emplace(token.content, entries_.size());
    Json& entry = entries_[place->second];
    if (is_new) entry["id"] = ids_.try_emplace(token.content, ids_.size()).first->second;
    entry["content"] = token.content;
    entry["special"] = token.special;
    // Normalizing loses track of which bytes came from a message, so special tokens come first.
    entry["normalized"] =
        token.normalized.value_or(!token.special) && !(token.special && has_normalizer_);
    entry["single_word"] = token.single_word;
    entry["lstrip"] = token.lstrip;
    entry["rstrip"] = token.rstrip;
  }

 private:
  const bool has_normalizer_;
  Json& entries_;
  absl::flat_hash_map<std::string, size_t> ids_;
  absl::flat_hash_map<std::string, size_t> entry_of_;
};

// By the ids that the file gives them, which decide only their order.
using NumberedTokens = std::map<uint64_t, Token>;

StatusOr<NumberedTokens> ReadListedTokens(const Json& listed) {
  if (!listed.is_object()) {
    return WithContext(BadMember(kListedTokensKey, &listed, "an object from ids to tokens"),
                       kTokenizerConfigFile);
  }
  NumberedTokens tokens;
  for (const auto& [key, value] : listed.get_ref<const Json::object_t&>()) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi(key, &id)) {
      const Json text = key;
      return InvalidArgument("{}: {} has the key {}, which is not a token id", kTokenizerConfigFile,
                             kListedTokensKey, Excerpt(&text));
    }
    ASSIGN_OR_RETURN(tokens[id], ReadToken(value, kTokenizerConfigFile,
                                           fmt::format("{}.{}", kListedTokensKey, id)));
  }
  return tokens;
}

// Those of added_tokens.json whose id and text `tokenizer` has not already added.
StatusOr<NumberedTokens> ReadOlderTokens(const ModelFiles& files, const Json& tokenizer) {
  std::set<Json> taken;
  if (const Json* added = Member(tokenizer, "added_tokens")) {
    for (const Json& entry : *added) {
      for (const char* key : {"id", "content"}) {
        if (const Json* value = Member(entry, key)) taken.insert(*value);
      }
    }
  }
  ASSIGN_OR_RETURN(const Json ids, files.ParseObject(kAddedTokensFile));
  NumberedTokens tokens;
  for (const auto& [content, id] : ids.get_ref<const Json::object_t&>()) {
    if (!id.is_number_unsigned()) {
      return InvalidArgument("{}: {} is not a token id", kAddedTokensFile, Excerpt(&id));
    }
    if (taken.contains(id) || taken.contains(Json(content))) continue;
    tokens[id.get<uint64_t>()] = {.content = content};
  }
  return tokens;
}

Status RefuseOtherPipelines(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const Json settings, files.ParseObject(kTokenizerConfigFile));
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  ASSIGN_OR_RETURN(const TokenizerClass tokenizer_class, FindTokenizerClass(files, settings));
  const auto is_on = [&](std::string_view key) {
    return JsonFields(settings).Boolean(key) == true;
  };
  // Each key, and whether transformers would act on it.
  const std::pair<std::string_view, bool> keys[] = {
      {"split_special_tokens", true},
      {"add_prefix_space", tokenizer_class != TokenizerClass::kOther},
      {"clean_up_tokenization_spaces",
       is_on("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output")},
      {"fix_mistral_regex", Member(config, "transformers_version") == nullptr}};
  for (const auto& [key, applies] : keys) {
    if (applies && is_on(key)) {
      return Unimplemented("{}: {} is not supported", kTokenizerConfigFile, key);
    }
  }
  if (const Json* others = Member(settings, "fast_tokenizer_files"); others && !others->empty()) {
    return Unimplemented("{}: fast_tokenizer_files is not supported", kTokenizerConfigFile);
  }
  return OkStatus();
}

// In a Llama with byte fallback, transformers' class LlamaTokenizer marks spaces by its own
// settings, whatever tokenizer.json says. For Mistral and Phi-3 it passes that class over.
Status FollowLlamaTokenizer(const ModelFiles& files, Json& tokenizer) {
  ASSIGN_OR_RETURN(const Json settings, files.ParseObject(kTokenizerConfigFile));
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  JsonFields fields(settings, fmt::format("{}: ", kTokenizerConfigFile));
  const Json* model = Member(tokenizer, "model");
  if (model == nullptr || JsonFields(*model).Boolean("byte_fallback") != true ||
      !fields.String("tokenizer_class").value_or("").starts_with("LlamaTokenizer") ||
      JsonFields(config).String("model_type") != "llama") {
    return OkStatus();
  }
  const Json* vocabulary = Member(*model, "vocab");
  if (vocabulary == nullptr || Member(*vocabulary, "<0x00>") == nullptr) return OkStatus();
  const bool adds_space = fields.Boolean("add_prefix_space").value_or(true);
  const char* const where = fields.Boolean("legacy") == true ? "always" : "first";
  Json steps = {{{"type", "Replace"}, {"pattern", {{"String", kSpaceMark}}}, {"content", " "}},
                {{"type", "ByteFallback"}},
                {{"type", "Fuse"}}};
  if (adds_space) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {{"type", "Metaspace"},
                                {"replacement", kSpaceMark},
                                {"prepend_scheme", adds_space ? where : "never"},
                                {"split", false}};
  tokenizer["decoder"] = {{"type", "Sequence"}, {"decoders", std::move(steps)}};
  return fields.status();
}

}  // namespace

StatusOr<NamedTokens> FindNamedTokens(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const SpecialTokens tokens, SpecialTokens::Read(files));
  return tokens.Named();
}

Status AddTokensOfSettings(const ModelFiles& files, Json& tokenizer) {
  if (const Json* added = Member(tokenizer, "added_tokens"); added && !added->is_array()) {
    return WithContext(BadMember("added_tokens", added, "a list"), kTokenizerFile);
  }
  ASSIGN_OR_RETURN(const SpecialTokens special, SpecialTokens::Read(files));
  ASSIGN_OR_RETURN(const Json settings, files.ParseObject(kTokenizerConfigFile));
  const Json* listed = Member(settings, kListedTokensKey);
  ASSIGN_OR_RETURN(NumberedTokens numbered, listed != nullptr ? ReadListedTokens(*listed)
                                                              : ReadOlderTokens(files, tokenizer));
  const std::vector<Token> all_special = special.All();
  std::set<std::string> special_texts;
  if (listed == nullptr) {
    for (const Token& token : all_special) special_texts.insert(token.content);
  } else {
    for (const auto& [name, text] : special.Named()) special_texts.insert(text);
  }

  AddedTokenList list(tokenizer);
  for (auto& [id, token] : numbered) {
    const Json* known = list.Find(token.content);
    if (known == nullptr) {
      token.special |= special_texts.contains(token.content);
    } else if (special.tokenizer_class() == TokenizerClass::kOther) {
      token.special |= JsonFields(*known).Boolean("special") == true;
    }
    list.Put(token);
  }
  for (const Token& token : all_special) {
    // An id that no file asks for would change what the model can pick.
    if (token.is_implied && !list.HasId(token.content)) continue;
    if (special.tokenizer_class() == TokenizerClass::kQwen2) {
      list.Put({.content = token.content, .special = true});
    } else if (!list.IsAdded(token.content)) {
      list.Put(token);
    }
  }
  return OkStatus();
}

StatusOr<Json> ReadWholeTokenizer(const ModelFiles& files) {
  if (files.Find(kTokenizerFile) == nullptr) return NotFound("the model has no {}", kTokenizerFile);
  RETURN_IF_ERROR(RefuseOtherPipelines(files));
  ASSIGN_OR_RETURN(Json tokenizer, files.ParseObject(kTokenizerFile));
  RETURN_IF_ERROR(FollowLlamaTokenizer(files, tokenizer));
  RETURN_IF_ERROR(AddTokensOfSettings(files, tokenizer));
  return tokenizer;
}

StatusOr<bool> UsesOlderTokenFiles(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const Json settings, files.ParseObject(kTokenizerConfigFile));
  return Member(settings, kListedTokensKey) == nullptr;
}

StatusOr<std::string> HashExtraFiles(const ModelFiles& files) {
  Sha256 hash;
  bool has_any = false;
  for (const std::string_view name : {kDefaultTemplateFile, kToolTemplateFile}) {
    if (const std::string* text = files.Find(name)) {
      hash.AddField(name).AddField(*text);
      has_any = true;
    }
  }
  ASSIGN_OR_RETURN(const bool uses_older, UsesOlderTokenFiles(files));
  if (uses_older && files.Find(kAddedTokensFile) != nullptr) {
    ASSIGN_OR_RETURN(const Json tokenizer, files.ParseObject(kTokenizerFile));
    ASSIGN_OR_RETURN(const NumberedTokens tokens, ReadOlderTokens(files, tokenizer));
    for (const auto& [id, token] : tokens) {
      hash.AddField(kAddedTokensFile).AddField(token.content);
      has_any = true;
    }
  }
  if (!has_any) return std::string();
  const Sha256Digest digest = hash.Finish();
  return std::string(digest.begin(), digest.end());
}

}  // namespace reprise
