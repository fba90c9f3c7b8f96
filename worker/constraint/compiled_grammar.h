#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/constraint/term.h"
#include "worker/constraint/vocabulary.h"

namespace reprise {

// A grammar as terms over the bytes of UTF-8. A term may lead back to itself, but only after a
// symbol. Immutable once made.
struct CompiledGrammar {
  // `text` is what Grammar::Write gave. Takes time and memory linear in its size.
  static StatusOr<CompiledGrammar> Compile(std::string_view text, const Vocabulary& vocabulary);

  std::vector<Term> terms;
  std::vector<TermId> members;  // Of choices.
  TermId root = kDeadTerm;
  std::vector<TokenId> special_tokens;  // Those that it names.
  // Bytes of one class are alike to every term.
  std::array<uint8_t, 256> class_of{};
  int classes = 0;
};

}  // namespace reprise
