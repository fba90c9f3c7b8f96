#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/grammar/grammar.h"

namespace reprise {

class Tokenizer;

// Spells a format's marks in a grammar, in which a token flagged `special` is not its text.
class MarkParts {
 public:
  // Both must outlive this.
  MarkParts(grammar::Grammar& grammar, const Tokenizer& tokenizer)
      : grammar_(grammar), tokenizer_(tokenizer) {}

  // Its line breaks may be left out.
  grammar::Part Mark(std::string_view mark);

  // Any text that holds none of `marks`, of which some may be empty.
  grammar::Part TextWithout(const std::vector<std::string_view>& marks) const;

  grammar::Grammar& grammar() const { return grammar_; }

 private:
  grammar::Part Spell(std::string_view mark) const;

  grammar::Grammar& grammar_;
  const Tokenizer& tokenizer_;
  absl::flat_hash_map<std::string, grammar::Part> spelt_;
};

}  // namespace reprise
