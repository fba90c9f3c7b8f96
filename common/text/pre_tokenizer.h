#pragma once

#include <cstddef>
#include <string_view>
#include <variant>
#include <vector>

#include "common/text/regex_splitter.h"
#include "common/text/word_scanners.h"

namespace reprise {

// Cuts text into the words that BPE encodes one by one. Thread-safe.
class PreTokenizer {
 public:
  // Each stage cuts up the pieces that the one before it made.
  using Stage = std::variant<WordScanner, RegexSplitter>;

  explicit PreTokenizer(std::vector<Stage> stages = {});

  Status Split(std::string_view text, PieceVisitor visit) const { return Split(text, 0, visit); }

  // The first place at or after `from` where `text` can be cut so that its two parts, split
  // apart, give the words of the whole. The size of `text` if none is known.
  size_t NextSafeCut(std::string_view text, size_t from) const;

 private:
  Status Split(std::string_view text, size_t stage, PieceVisitor visit) const;

  std::vector<Stage> stages_;
  bool has_safe_cuts_ = false;
};

}  // namespace reprise
