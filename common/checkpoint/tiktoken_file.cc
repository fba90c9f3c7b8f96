#include "common/checkpoint/tiktoken_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/json_fields.h"
#include "common/text/spelling.h"
#include "common/text/word_scanners.h"

namespace reprise {
namespace {

// The class numbers this many special tokens after the list's.
constexpr size_t kSpecialIds = 256;
// Finding a token's merges takes time by the square of its length. Real ones have a few hundred.
constexpr size_t kMostTokenBytes = 4096;

// By rank, which is also the id. A line is a token's bytes in Base64, and its rank.
StatusOr<std::vector<std::string>> ReadRankedTokens(std::string_view list) {
  const std::vector<absl::string_view> lines =
      absl::StrSplit(absl::string_view(list.data(), list.size()), '\n', absl::SkipWhitespace());
  std::vector<std::string> tokens(lines.size());
  for (const absl::string_view line : lines) {
    const std::pair<absl::string_view, absl::string_view> fields =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    size_t rank = 0;
    if (!absl::SimpleAtoi(fields.second, &rank) || rank >= tokens.size() || !tokens[rank].empty() ||
        !absl::Base64Unescape(fields.first, &tokens[rank]) || tokens[rank].empty() ||
        tokens[rank].size() > kMostTokenBytes) {
      const Json text = absl::CHexEscape(line);
      return InvalidArgument(
          "{}: the line {} is not a token in Base64 with a rank of its own below {}", kTiktokenFile,
          Excerpt(&text), tokens.size());
    }
  }
  return tokens;
}

// tiktoken joins any two neighbours that make a token, the lowest rank first.
StatusOr<Json> ModelOfRanks(const std::vector<std::string>& tokens) {
  absl::flat_hash_map<std::string_view, size_t> ranks;
  for (const std::string& token : tokens) {
    if (const size_t rank = ranks.size(); !ranks.emplace(token, rank).second) {
      return InvalidArgument("{}: the token of rank {} is listed twice", kTiktokenFile, rank);
    }
  }
  Json::object_t vocabulary;
  vocabulary.reserve(tokens.size());
  Json merges = Json::array();
  for (const std::string_view token : tokens) {
    vocabulary.emplace_back(SpellBytes(token), vocabulary.size());  // With no search for the key.
    std::vector<std::pair<size_t, size_t>> halves;
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = ranks.find(token.substr(0, cut));
      const auto right = left != ranks.end() ? ranks.find(token.substr(cut)) : left;
      if (right != ranks.end()) halves.emplace_back(left->second, right->second);
    }
    std::ranges::sort(halves);
    for (const auto& [left, right] : halves) {
      merges.push_back(SpellBytes(tokens[left]) + " " + SpellBytes(tokens[right]));
    }
  }
  Json model = {{"type", "BPE"}, {"ignore_merges", true}, {"vocab", nullptr}, {"merges", nullptr}};
  model["vocab"] = std::move(vocabulary);
  model["merges"] = std::move(merges);
  return model;
}

// Their flags are set later, from `settings`, as for any tokenizer.
Json SpecialTokensFrom(size_t first_id, const Json& settings) {
  const Json* listed = Member(settings, "added_tokens_decoder");
  Json tokens = Json::array();
  for (size_t id = first_id; id < first_id + kSpecialIds; ++id) {
    const Json* entry = listed != nullptr ? Member(*listed, std::to_string(id)) : nullptr;
    const Json* content = entry != nullptr ? Member(*entry, "content") : nullptr;
    tokens.push_back(
        {{"id", id},
         {"content", content ? *content : Json(fmt::format("<|reserved_token_{}|>", id))},
         {"special", content == nullptr}});
  }
  return tokens;
}

}  // namespace

bool NamesKimisTokenizer(const Json& settings) {
  const Json* classes = Member(settings, "auto_map");
  const std::string text = classes != nullptr ? DumpJson(*classes) : "";
  return text.find("tokenization_kimi.TikTokenTokenizer") != std::string::npos ||
         text.find("tokenization_moonshot.TikTokenTokenizer") != std::string::npos;
}

StatusOr<std::string> ConvertKimisTokenizer(std::string_view list, const Json& settings) {
  ASSIGN_OR_RETURN(const std::vector<std::string> tokens, ReadRankedTokens(list));
  const Json words = {
      {"type", "Split"}, {"pattern", {{"Regex", kKimiPattern}}}, {"behavior", "Isolated"}};
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  Json file = {
      {"added_tokens", SpecialTokensFrom(tokens.size(), settings)},
      {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", Json::array({words, bytes})}}},
      {"decoder", bytes}};
  ASSIGN_OR_RETURN(file["model"], ModelOfRanks(tokens));
  return DumpJson(file);
}

}  // namespace reprise
