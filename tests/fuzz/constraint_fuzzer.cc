// The input is a JSON schema, a regex or a grammar, and is tried as each. One that is accepted
// compiles on the worker. Along a walk through its masks, a mask holds exactly the tokens that the
// matcher takes, and never none. A walk that ends is UTF-8, and for a schema it is JSON.
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "common/base/json_digits.h"
#include "common/grammar/gbnf.h"
#include "common/grammar/json_schema.h"
#include "common/grammar/regex.h"
#include "common/grammar/schema_reader.h"
#include "kernels/contract/token_mask.h"
#include "tests/fuzz/fuzzer.h"
#include "worker/constraint/matcher.h"

namespace reprise {
namespace {

const Vocabulary& Tokens() {
  static const Vocabulary vocabulary = [] {
    std::vector<Vocabulary::Token> tokens(256);
    for (int byte = 0; byte < 256; ++byte) tokens[byte].bytes = static_cast<char>(byte);
    for (const char* more : {"\"}", "\",", "ab", "é", "sixteen-letters!"}) tokens.push_back({more});
    return Vocabulary(std::move(tokens));
  }();
  return vocabulary;
}

void Walk(const CompiledGrammar& compiled, size_t seed, bool is_json) {
  Matcher matcher(compiled, Tokens());
  grammar::Budget budget(200'000);
  std::mt19937 random(seed);
  std::vector<uint32_t> mask(MaskWords(Tokens().size()));
  std::string text;
  Matcher::State state = matcher.start();
  for (int step = 0; step < 24 && (step < 8 || !matcher.IsComplete(state)); ++step) {
    matcher.Fill(state, mask, budget);
    std::vector<TokenId> allowed;
    for (TokenId id = 0; id < Tokens().size(); ++id) {
      const bool takes = matcher.After(state, id, budget) != kDeadTerm;
      if (budget.exhausted()) return;
      REPRISE_CHECK(takes == IsAllowed(mask.data(), id));
      if (takes) allowed.push_back(id);
    }
    REPRISE_CHECK(!allowed.empty() || matcher.IsComplete(state));
    if (allowed.empty()) break;
    const bool closes = random() % 2 == 0 && IsAllowed(mask.data(), '"');
    const TokenId token = closes ? '"' : allowed[random() % allowed.size()];
    text += Tokens()[token].bytes;
    state = matcher.Tidy(matcher.After(state, token, budget), budget);
  }
  if (matcher.IsComplete(state))
    REPRISE_CHECK(IsUtf8(text) &&
                  (!is_json || ParseJsonKeepingDigits(text, KeepDigits::kWhereLost, 1000).ok()));
}

void Try(const grammar::Grammar& parts, const StatusOr<grammar::Part>& root, size_t seed,
         bool is_json = false) {
  if (IsRefusal(root.status())) return;
  const StatusOr<std::string> text = parts.Write(*root, "constraint");
  if (IsRefusal(text.status())) return;
  const StatusOr<CompiledGrammar> compiled = CompiledGrammar::Compile(*text, Tokens());
  REPRISE_CHECK(compiled.ok());
  Walk(*compiled, seed, is_json);
}

}  // namespace

void Fuzz(std::string_view input) {
  if (const StatusOr<Json> schema = ParseJsonKeepingDigits(input, KeepDigits::kWhereLost);
      schema.ok()) {
    grammar::Grammar parts;
    Try(parts, AddJsonValue(parts, *schema, "schema"), input.size(), /*is_json=*/true);
    const auto any_type = [](const std::string&) -> int { return grammar::kAnyType; };
    IsRefusal(AddArguments(parts, *schema, "schema", {.markers = {"</a>"}}, any_type).status());
    return;
  }
  for (const auto add : {grammar::AddRegex, grammar::AddGbnf}) {
    grammar::Grammar parts;
    Try(parts, add(parts, input, "constraint"), input.size());
  }
}

}  // namespace reprise
