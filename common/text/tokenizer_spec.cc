#include "common/text/tokenizer_spec.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>

#include "common/base/json.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// Far above any real vocabulary; it keeps one damaged id from claiming gigabytes.
constexpr int64_t kMaxTokenId = 1 << 22;

// Byte-level files spell a printable byte as itself, and the other 68, in order, from U+0100 up.
constexpr auto kByteOfCharacter = [] {
  std::array<std::optional<char>, 256 + 68> bytes;
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[is_printable ? byte : next++] = static_cast<char>(byte);
  }
  return bytes;
}();

// Nothing if `spelling` has a character that stands for no byte.
std::optional<std::string> SpelledBytes(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const auto [code_point, size] = CharacterAt(spelling, at);
    if (code_point >= kByteOfCharacter.size() || !kByteOfCharacter[code_point]) return std::nullopt;
    bytes += *kByteOfCharacter[code_point];
    at += size;
  }
  return bytes;
}

// Null stands for a missing member.
const Json& MemberOf(const Json& object, const char* name) {
  static const Json missing;
  const auto member = object.find(name);
  return member == object.end() ? missing : *member;
}

const std::string& StringOf(const Json& value) { return value.get_ref<const std::string&>(); }

// The steps of one part of the pipeline, with sequences flattened.
std::vector<const Json*> StepsOf(const Json& part, const char* list_name) {
  if (part.is_null()) return {};
  if (part.at("type") != "Sequence") return {&part};
  std::vector<const Json*> steps;
  for (const Json& inner : part.at(list_name)) {
    for (const Json* step : StepsOf(inner, list_name)) steps.push_back(step);
  }
  return steps;
}

Status UnsupportedPart(std::string_view what, const Json& value) {
  return Unimplemented("{} {} is not supported", what, DumpJson(value));
}

// A reader throws Json::exception where a member is missing or has the wrong type.
class SpecReader {
 public:
  StatusOr<TokenizerSpec> Read(const Json& file) && {
    const std::pair<const char*, Status (SpecReader::*)(const Json&)> parts[] = {
        {"model", &SpecReader::ReadModel},
        {"normalizer", &SpecReader::ReadNormalizer},
        {"pre_tokenizer", &SpecReader::ReadPreTokenizer},
        {"added_tokens", &SpecReader::ReadAddedTokens},
        {"post_processor", &SpecReader::ReadPostProcessor},
        {"decoder", &SpecReader::ReadDecoder}};
    for (const auto& [name, read] : parts) {
      try {
        RETURN_IF_ERROR(WithContext((this->*read)(MemberOf(file, name)), name));
      } catch (const Json::exception& error) {
        const std::string_view reason = error.what();
        return InvalidArgument("{} is malformed: {}", name, reason.substr(reason.find("] ") + 2));
      }
    }
    return std::move(spec_);
  }

 private:
  Status ReadModel(const Json& model) {
    if (model.value("type", "BPE") != "BPE") return UnsupportedPart("type", model.at("type"));
    for (const char* name : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const Json& value = MemberOf(model, name);
      const bool is_off =
          value.is_string() ? StringOf(value).empty() : value.is_null() || value == 0;
      if (!is_off) return UnsupportedPart(name, value);
    }
    spec_.ignore_merges = model.value("ignore_merges", false);
    RETURN_IF_ERROR(ReadVocabulary(model.at("vocab").get_ref<const Json::object_t&>()));

    // These two take effect only for a byte that has no token.
    const auto is_byte = [](const auto& token) { return token.first.size() == 1; };
    for (const char* name : {"byte_fallback", "unk_token"}) {
      const Json& value = MemberOf(model, name);
      if (!value.is_null() && value != false &&
          std::ranges::count_if(spec_.bpe_ids, is_byte) < 256) {
        return UnsupportedPart(name, value);
      }
    }
    for (const Json& merge : model.at("merges")) RETURN_IF_ERROR(ReadMerge(merge));
    return OkStatus();
  }

  Status ReadVocabulary(const Json::object_t& vocabulary) {
    if (vocabulary.empty()) return InvalidArgument("vocab is empty");
    for (const auto& [spelling, id] : vocabulary) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) {
        return InvalidArgument("the id of '{}' is {}", spelling, DumpJson(id));
      }
      Define(spelling, id.get<TokenId>());
      if (auto bytes = SpelledBytes(spelling)) spec_.bpe_ids[*bytes] = id.get<TokenId>();
    }
    return OkStatus();
  }

  // A merge is written "a b" or ["a", "b"].
  Status ReadMerge(const Json& merge) {
    std::array<std::string, 3> spellings;
    if (merge.is_string()) {
      const std::string& both = StringOf(merge);
      if (both.starts_with("#version")) return OkStatus();
      const size_t space = std::min(both.find(' '), both.size());
      spellings = {both.substr(0, space), both.substr(std::min(space + 1, both.size()))};
    } else {
      spellings = {StringOf(merge.at(0)), StringOf(merge.at(1))};
    }
    spellings[2] = spellings[0] + spellings[1];
    std::array<TokenId, 3> ids{};
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto token = id_of_spelling_.find(spellings[i]);
      if (token == id_of_spelling_.end()) {
        return InvalidArgument("the merge {} needs '{}', which vocab lacks", DumpJson(merge),
                               spellings[i]);
      }
      ids[i] = token->second;
    }
    spec_.merges.push_back({ids[0], ids[1], ids[2]});
    return OkStatus();
  }

  Status ReadNormalizer(const Json& normalizer) {
    for (const Json* step : StepsOf(normalizer, "normalizers")) {
      if (step->at("type") != "NFC") return UnsupportedPart("type", step->at("type"));
      spec_.nfc = true;
    }
    return OkStatus();
  }

  Status ReadPreTokenizer(const Json& pre_tokenizer) {
    const std::vector<const Json*> steps = StepsOf(pre_tokenizer, "pretokenizers");
    for (const Json* step : steps) {
      const Json& type = step->at("type");
      if (type == "Split") {
        RETURN_IF_ERROR(ReadSplit(*step));
      } else if (type == "Digits") {
        spec_.stages.emplace_back(step->at("individual_digits").get<bool>() ? ScanSingleDigits
                                                                            : ScanDigitRuns);
      } else if (type != "ByteLevel" || step != steps.back()) {
        return UnsupportedPart(type == "ByteLevel" ? "a step after" : "type", type);
      } else if (step->value("add_prefix_space", true)) {
        return UnsupportedPart("add_prefix_space", true);
      } else {
        if (step->value("use_regex", true)) spec_.stages.emplace_back(ScanGpt2Word);
        return OkStatus();
      }
    }
    return Unimplemented("there is no ByteLevel step, and only byte-level BPE is supported");
  }

  Status ReadSplit(const Json& split) {
    const Json& pattern = split.at("pattern");
    if (!pattern.contains("Regex")) return UnsupportedPart("the Split pattern", pattern);
    const std::string& expression = StringOf(pattern.at("Regex"));
    const WordScanner scanner = FindWordScanner(expression);
    // A scanner's expression matches everywhere, so removing what it does not match is harmless.
    const Json& behavior = split.at("behavior");
    const bool removes_nothing = scanner && behavior == "Removed" && split.value("invert", false);
    if (behavior != "Isolated" && !removes_nothing) {
      return UnsupportedPart("the Split behavior", behavior);
    }
    if (scanner != nullptr) {
      spec_.stages.emplace_back(scanner);
      return OkStatus();
    }
    ASSIGN_OR_RETURN(RegexSplitter splitter, RegexSplitter::Compile(expression));
    spec_.stages.emplace_back(std::move(splitter));
    return OkStatus();
  }

  // Like `tokenizers`, this numbers added tokens itself, whatever ids the file gives them.
  Status ReadAddedTokens(const Json& entries) {
    auto next_id = static_cast<TokenId>(id_of_spelling_.size());
    for (const Json& entry : entries) {
      AddedToken token = {.content = StringOf(entry.at("content")),
                          .special = entry.value("special", false),
                          .normalized = entry.value("normalized", false),
                          .single_word = entry.value("single_word", false),
                          .lstrip = entry.value("lstrip", false),
                          .rstrip = entry.value("rstrip", false)};
      if (token.content.empty()) continue;
      if (token.special && token.normalized && spec_.nfc) {
        // Normalizing loses track of which bytes came from a message.
        return UnsupportedPart("with a normalizer, the special and normalized token",
                               token.content);
      }
      const auto known = id_of_spelling_.find(token.content);
      token.id = known != id_of_spelling_.end() ? known->second : next_id++;
      Define(token.content, token.id);
      spec_.added_tokens.push_back(std::move(token));
    }
    return OkStatus();
  }

  Status ReadPostProcessor(const Json& post_processor) {
    for (const Json* step : StepsOf(post_processor, "processors")) {
      const Json& type = step->at("type");
      if (type == "TemplateProcessing") {
        RETURN_IF_ERROR(ReadTemplate(*step));
      } else if (type != "ByteLevel") {  // Which only adjusts offsets.
        return UnsupportedPart("type", type);
      }
    }
    return OkStatus();
  }

  Status ReadTemplate(const Json& processor) {
    if (!spec_.prefix.empty() || !spec_.suffix.empty()) {
      return UnsupportedPart("a second step of type", processor.at("type"));
    }
    int sequences = 0;
    for (const Json& piece : processor.at("single")) {
      if (piece.contains("Sequence")) {
        ++sequences;
        continue;
      }
      const std::string& name = StringOf(piece.at("SpecialToken").at("id"));
      for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
        if (id.get<uint64_t>() >= spec_.token_bytes.size()) {
          return InvalidArgument("'{}' has the id {}, outside the vocabulary", name, DumpJson(id));
        }
        (sequences == 0 ? spec_.prefix : spec_.suffix).push_back(id.get<TokenId>());
      }
    }
    return sequences == 1 ? OkStatus() : UnsupportedPart("the template", processor.at("single"));
  }

  Status ReadDecoder(const Json& decoder) {
    for (const Json* step : StepsOf(decoder, "decoders")) {
      if (step->at("type") != "ByteLevel") return UnsupportedPart("type", step->at("type"));
    }
    return OkStatus();
  }

  void Define(const std::string& spelling, TokenId id) {
    id_of_spelling_[spelling] = id;
    if (id >= std::ssize(spec_.token_bytes)) spec_.token_bytes.resize(id + 1);
    spec_.token_bytes[id] = SpelledBytes(spelling).value_or(spelling);
  }

  TokenizerSpec spec_;
  absl::flat_hash_map<std::string, TokenId> id_of_spelling_;
};

}  // namespace

StatusOr<TokenizerSpec> ReadTokenizerSpec(const Json& file) { return SpecReader().Read(file); }

StatusOr<TokenizerSpec> ParseTokenizerSpec(std::string_view tokenizer_json) {
  ASSIGN_OR_RETURN(const Json file, ParseJson(tokenizer_json));
  return ReadTokenizerSpec(file);
}

}  // namespace reprise
