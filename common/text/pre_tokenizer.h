#pragma once

#include <cstddef>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "common/text/regex_splitter.h"
#include "common/text/word_scanners.h"

namespace reprise {

// Starts a word at each kSpaceMark, except after the characters in `joined`.
struct MarkSplitter {
  // The first such place at or after `from`, which is at least 1, or else the size of `text`.
  size_t NextCut(std::string_view text, size_t from) const;

  absl::flat_hash_set<char32_t> joined;
};

// Cuts text into the words that BPE encodes one by one. Thread-safe.
class PreTokenizer {
 public:
  // Each stage cuts up the pieces that the one before it made. A MarkSplitter stands alone.
  using Stage = std::variant<WordScanner, RegexSplitter, MarkSplitter>;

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
