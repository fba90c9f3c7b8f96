#include "common/text/tokenizer_spec.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "common/base/json.h"
#include "common/text/nfc.h"
#include "common/text/spelling.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// Far above any real vocabulary; it keeps one damaged id from claiming gigabytes.
constexpr int64_t kMaxTokenId = 1 << 22;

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

// Whether `step` is of the type Replace, and puts `to` in place of `from`.
bool Replaces(const Json& step, std::string_view from, std::string_view to) {
  return step.at("type") == "Replace" && MemberOf(step.at("pattern"), "String") == from &&
         step.at("content") == to;
}

// Byte-level files may say byte_fallback too, to no effect.
bool FallsBackOnBytes(const Json& file) {
  return MemberOf(MemberOf(file, "model"), "byte_fallback") == true &&
         DumpJson(MemberOf(file, "pre_tokenizer")).find("\"ByteLevel\"") == std::string::npos;
}

// A reader throws Json::exception where a member is missing or has the wrong type.
class SpecReader {
 public:
  StatusOr<TokenizerSpec> Read(const Json& file) && {
    if (FallsBackOnBytes(file)) spec_.fallback.emplace();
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
    if (spec_.fallback) KeepSpecialTokensFromMerges();
    return std::move(spec_);
  }

 private:
  // Such a file has its special tokens in the vocabulary, and no expression cuts their text apart.
  // Merges could build one from a message.
  void KeepSpecialTokensFromMerges() {
    absl::flat_hash_set<TokenId> special;
    for (const AddedToken& token : spec_.added_tokens) {
      if (token.special) special.insert(token.id);
    }
    std::erase_if(spec_.merges,
                  [&](const Bpe::Merge& merge) { return special.contains(merge.merged); });
  }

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
    for (const Json& merge : model.at("merges")) RETURN_IF_ERROR(ReadMerge(merge));
    if (spec_.fallback) return CheckFallback();

    // These two take effect only for a byte that has no token.
    const auto is_byte = [](const auto& token) { return token.first.size() == 1; };
    for (const char* name : {"byte_fallback", "unk_token"}) {
      const Json& value = MemberOf(model, name);
      if (!value.is_null() && value != false &&
          std::ranges::count_if(spec_.bpe_ids, is_byte) < 256) {
        return UnsupportedPart(name, value);
      }
    }
    return OkStatus();
  }

  Status CheckFallback() const {
    if (spec_.ignore_merges) return UnsupportedPart("with byte_fallback, ignore_merges", true);
    for (int byte = 0; byte < 256; ++byte) {
      // Gemma's tab is a token of its own, and has no other.
      const std::string character(1, static_cast<char>(byte));
      if ((*spec_.fallback)[byte] || spec_.bpe_ids.contains(character)) continue;
      return Unimplemented("byte_fallback is not supported without the token <0x{:02X}>", byte);
    }
    return OkStatus();
  }

  Status ReadVocabulary(const Json::object_t& vocabulary) {
    if (vocabulary.empty()) return InvalidArgument("vocab is empty");
    for (const auto& [spelling, id] : vocabulary) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) {
        return InvalidArgument("the id of '{}' is {}", spelling, DumpJson(id));
      }
      Define(spelling, id.get<TokenId>());
      if (!spec_.fallback) {
        if (auto bytes = SpelledBytes(spelling)) spec_.bpe_ids[*bytes] = id.get<TokenId>();
      } else if (const std::optional<char> byte = FallbackByte(spelling)) {
        (*spec_.fallback)[static_cast<unsigned char>(*byte)] = id.get<TokenId>();
      } else {
        spec_.bpe_ids[spelling] = id.get<TokenId>();
      }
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
    if (!spec_.fallback || !spellings[1].starts_with(kSpaceMark)) return OkStatus();
    const std::string& left = spellings[0];
    if (left.empty() || FallbackByte(left)) return UnsupportedPart("the merge", merge);
    joined_to_marks_.insert(CharacterBefore(left, left.size()).code_point);
    return OkStatus();
  }

  Status ReadNormalizer(const Json& normalizer) {
    for (const Json* step : StepsOf(normalizer, "normalizers")) {
      Normalizer& own = spec_.normalizer;
      const Json& type = step->at("type");
      if (!spec_.fallback && type == "NFC") {
        own.nfc = true;
      } else if (spec_.fallback && Replaces(*step, " ", kSpaceMark)) {
        own.marks_spaces = true;
      } else if (spec_.fallback && type == "Prepend" && step->at("prepend") == kSpaceMark &&
                 !own.starts_with_mark) {
        own.starts_with_mark = true;
      } else {
        return UnsupportedPart("the step", *step);
      }
    }
    return OkStatus();
  }

  // Most such files cut no words at all. Cutting where no merge can join gives the same ids, with
  // far less work.
  Status ReadPreTokenizerOfFallback(const std::vector<const Json*>& steps) {
    for (const Json* step : steps) {
      const Json& type = step->at("type");
      // Gemma's looks for spaces, when none is left.
      if (type == "Split" && spec_.normalizer.marks_spaces && !step->value("invert", false) &&
          MemberOf(step->at("pattern"), "String") == " ") {
        continue;
      }
      const std::string scheme = step->value("prepend_scheme", "always");
      if (type != "Metaspace" || step->at("replacement") != kSpaceMark || spec_.metaspace ||
          (scheme != "always" && scheme != "first" && scheme != "never")) {
        return UnsupportedPart("with byte_fallback, the step", *step);
      }
      spec_.metaspace = scheme == "always" ? Metaspace::kAlways : Metaspace::kFirst;
      if (scheme == "never" || !step->value("add_prefix_space", true))
        spec_.metaspace = Metaspace::kNever;
      if (step->value("split", true)) joined_to_marks_.clear();
    }
    spec_.stages.emplace_back(MarkSplitter{std::move(joined_to_marks_)});
    return OkStatus();
  }

  Status ReadPreTokenizer(const Json& pre_tokenizer) {
    const std::vector<const Json*> steps = StepsOf(pre_tokenizer, "pretokenizers");
    if (spec_.fallback) return ReadPreTokenizerOfFallback(steps);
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
    return Unimplemented("there is no ByteLevel step, and the model has no byte_fallback");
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
      if (token.special && token.normalized && spec_.normalizer.changes_text()) {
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
    const std::vector<const Json*> steps = StepsOf(decoder, "decoders");
    if (spec_.fallback) {
      spec_.strips_first_space = steps.size() == 4 && steps[3]->at("type") == "Strip" &&
                                 steps[3]->at("content") == " " && steps[3]->at("start") == 1 &&
                                 steps[3]->at("stop") == 0;
      const bool usual = (steps.size() == 3 || spec_.strips_first_space) &&
                         Replaces(*steps[0], kSpaceMark, " ") &&
                         steps[1]->at("type") == "ByteFallback" && steps[2]->at("type") == "Fuse";
      return usual ? OkStatus() : UnsupportedPart("with byte_fallback, the decoder", decoder);
    }
    for (const Json* step : steps) {
      if (step->at("type") != "ByteLevel") return UnsupportedPart("type", step->at("type"));
    }
    return OkStatus();
  }

  void Define(const std::string& spelling, TokenId id) {
    id_of_spelling_[spelling] = id;
    if (id >= std::ssize(spec_.token_bytes)) spec_.token_bytes.resize(id + 1);
    if (!spec_.fallback) {
      spec_.token_bytes[id] = SpelledBytes(spelling).value_or(spelling);
    } else {
      const std::optional<char> byte = FallbackByte(spelling);
      spec_.token_bytes[id] = byte ? std::string(1, *byte) : UnmarkSpaces(spelling);
    }
  }

  TokenizerSpec spec_;
  absl::flat_hash_map<std::string, TokenId> id_of_spelling_;
  absl::flat_hash_set<char32_t> joined_to_marks_;  // A merge has a kSpaceMark follow each.
};

}  // namespace

std::string_view Normalizer::Apply(std::string_view text, std::string& storage) const {
  if (nfc) return NormalizeNfc(text, storage);
  if (!changes_text() || text.empty()) return text;
  storage = marks_spaces ? MarkSpaces(text) : std::string(text);
  if (starts_with_mark) storage.insert(0, kSpaceMark);
  return storage;
}

StatusOr<TokenizerSpec> ReadTokenizerSpec(const Json& file) { return SpecReader().Read(file); }

StatusOr<TokenizerSpec> ParseTokenizerSpec(std::string_view tokenizer_json) {
  ASSIGN_OR_RETURN(const Json file, ParseJson(tokenizer_json));
  return ReadTokenizerSpec(file);
}

}  // namespace reprise
