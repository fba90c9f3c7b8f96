// Takes a constraint all the way from its text to masks, for the Python tests. Each line of input
// is a JSON object, and gets one in answer:
//
//   "schema", "regex", "gbnf" or "markers"   The constraint.
//   "raw_marker"                             With a schema: bare keys, and raw strings within this.
//   "texts"                                  -> "matches": whether each is a whole text of it.
//   "walks"                                  -> "replies": those of so many random walks that end.
//
// At some steps of each walk, the mask must hold exactly the tokens that the matcher takes one by
// one.
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "common/base/json_digits.h"
#include "common/grammar/gbnf.h"
#include "common/grammar/json_schema.h"
#include "common/grammar/regex.h"
#include "kernels/contract/token_mask.h"
#include "worker/constraint/matcher.h"

namespace reprise {
namespace {

// Each byte under its own id, and then tokens that span the parts of a text, or split characters.
Vocabulary MakeVocabulary() {
  std::vector<Vocabulary::Token> tokens(256);
  for (int byte = 0; byte < 256; ++byte) tokens[byte].bytes = static_cast<char>(byte);
  for (const char* more : {"\"",
                           "\",",
                           "\":",
                           "\"}",
                           "\"]",
                           "{\"",
                           "},",
                           "}}",
                           "]}",
                           "[]",
                           "{}",
                           "\": \"",
                           ",\n  ",
                           "\\\"",
                           "\\n",
                           "\\u00",
                           "\\ud83d",
                           "ull",
                           "true",
                           "alse",
                           "00",
                           "19",
                           ".5",
                           "e+",
                           "name",
                           "ab",
                           "abc",
                           "cab",
                           "é",
                           "日本",
                           "😀",
                           "\xF0\x9F",
                           "\x98\x80\"",
                           "</",
                           "sixteen-letters!",
                           "more than sixteen letters"}) {
    tokens.push_back({more});
  }
  tokens.push_back({"<special>", true});
  return Vocabulary(std::move(tokens));
}

StatusOr<grammar::Part> AddConstraint(grammar::Grammar& parts, const Json& job) {
  if (job.contains("regex")) return AddRegex(parts, job["regex"].get<std::string>(), "regex");
  if (job.contains("gbnf")) return AddGbnf(parts, job["gbnf"].get<std::string>(), "grammar");
  if (job.contains("markers")) return parts.FreeText(job["markers"]);
  grammar::ValueStyle style;
  if (const std::string marker = job.value("raw_marker", ""); !marker.empty()) {
    style = {.raw_strings = {{parts.Text(marker), {marker}}}, .bare_keys = true};
  }
  return AddJsonValue(parts, job["schema"], "schema", style);
}

class Prober {
 public:
  Prober(const CompiledGrammar& grammar, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), matcher_(grammar, vocabulary) {}

  bool Matches(const std::string& text) {
    Matcher::State state = matcher_.start();
    for (const char byte : text) {
      state = matcher_.After(matcher_.Tidy(state, budget_), static_cast<uint8_t>(byte), budget_);
    }
    return matcher_.IsComplete(state);
  }

  // It leans toward what closes a value, and the more so the longer it has gone on.
  StatusOr<Json> Walk(int seed) {
    constexpr int kMostTokens = 400;
    std::mt19937 random(seed);
    std::string text;
    Matcher::State state = matcher_.start();
    for (int step = 0; step < kMostTokens; ++step) {
      state = matcher_.Tidy(state, budget_);
      ASSIGN_OR_RETURN(const std::vector<TokenId> allowed, Allowed(state, random() % 8 == 0));
      if (matcher_.IsComplete(state) && (allowed.empty() || random() % 4 == 0)) return Json(text);
      if (allowed.empty()) return Internal("nothing can follow '{}'", text);
      TokenId token = allowed[random() % allowed.size()];
      for (const unsigned char closer : std::string_view(",]}\"")) {
        const bool leans = static_cast<int>(random() % kMostTokens) < 60 + step;
        if (leans && std::ranges::binary_search(allowed, TokenId{closer})) token = closer;
      }
      text += vocabulary_[token].bytes;
      state = matcher_.After(state, token, budget_);
    }
    return Json();
  }

 private:
  StatusOr<std::vector<TokenId>> Allowed(Matcher::State state, bool check) {
    std::vector<uint32_t> mask(MaskWords(vocabulary_.size()));
    matcher_.Fill(state, mask, budget_);
    std::vector<TokenId> allowed;
    for (TokenId id = 0; id < vocabulary_.size(); ++id) {
      const bool in_mask = IsAllowed(mask.data(), id);
      if (in_mask) allowed.push_back(id);
      if (check && in_mask != (matcher_.After(state, id, budget_) != kDeadTerm)) {
        return Internal("the mask is wrong for token {}", id);
      }
    }
    return allowed;
  }

  const Vocabulary& vocabulary_;
  Matcher matcher_;
  grammar::Budget budget_{INT64_MAX};
};

StatusOr<Json> Run(const Json& job, const Vocabulary& vocabulary) {
  grammar::Grammar parts;
  ASSIGN_OR_RETURN(const grammar::Part root, AddConstraint(parts, job));
  ASSIGN_OR_RETURN(const std::string text, parts.Write(root, "constraint"));
  const CompiledGrammar compiled = CompiledGrammar::Compile(text, vocabulary).value();
  Prober prober(compiled, vocabulary);
  Json answer = {{"bytes", text.size()}, {"matches", Json::array()}, {"replies", Json::array()}};
  for (const Json& each : job.value("texts", Json::array())) {
    answer["matches"].push_back(prober.Matches(each));
  }
  for (int seed = 0; seed < job.value("walks", 0); ++seed) {
    const Json reply = prober.Walk(seed).value();
    if (!reply.is_null()) answer["replies"].push_back(reply);
  }
  return answer;
}

}  // namespace
}  // namespace reprise

int main() {
  const reprise::Vocabulary vocabulary = reprise::MakeVocabulary();
  for (std::string line; std::getline(std::cin, line);) {
    const auto answer = reprise::Run(
        ParseJsonKeepingDigits(line, reprise::KeepDigits::kWhereLost, 1000).value(), vocabulary);
    // A reply that is not UTF-8 makes dump() throw.
    std::cout
        << answer.value_or(reprise::Json{{"error", reprise::MessageOf(answer.status())}}).dump()
        << '\n'
        << std::flush;
  }
}
