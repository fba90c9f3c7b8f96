#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "common/base/json.h"
#include "common/grammar/json_schema.h"
#include "common/grammar/text_rules.h"

namespace reprise::grammar {

// How JSON's strings, keys and punctuation are written in a style. Space is bounded, so that a
// model cannot loop on it.
class JsonSyntax {
 public:
  JsonSyntax(Grammar& grammar, ValueStyle style);

  Part String(TextRules rules);
  // These two include the colon.
  Part Key(const std::string& name);
  Part Key(const Dfa& names);
  // Exactly this value, with its keys in their order.
  Part Literal(const Json& value);

  Part comma() const { return comma_; }
  // `brackets` is "{}" or "[]". `inside` is not empty.
  Part Enclosed(std::string_view brackets, Part inside, bool may_be_empty);

 private:
  // One character of a set, within quotes.
  Part Spell(const CharacterSet& set);
  Part Escapes(const CharacterSet& set);
  Part AnyEscape();
  Part Quoted(Part text);

  Grammar& grammar_;
  const ValueStyle style_;
  const Part gap_;
  const Part comma_;
  const Part colon_;
  absl::flat_hash_map<CharacterSet, Part> spellings_;
  absl::flat_hash_map<CharacterSet, Part> escapes_;
  std::map<std::tuple<std::vector<const Pattern*>, int, int>, Part> strings_;
};

}  // namespace reprise::grammar
