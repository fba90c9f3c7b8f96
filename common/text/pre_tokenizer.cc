#include "common/text/pre_tokenizer.h"

#include <algorithm>

#include "common/text/character_class.h"
#include "common/text/spelling.h"
#include "common/text/utf8.h"

namespace reprise {

size_t MarkSplitter::NextCut(std::string_view text, size_t from) const {
  size_t at = text.find(kSpaceMark, from);
  while (at < text.size() && joined.contains(CharacterBefore(text, at).code_point)) {
    at = text.find(kSpaceMark, at + 1);
  }
  return std::min(at, text.size());
}

PreTokenizer::PreTokenizer(std::vector<Stage> stages) : stages_(std::move(stages)) {
  const auto is_scanner = [](const Stage& stage) {
    return std::holds_alternative<WordScanner>(stage);
  };
  const auto cuts_words = [](const Stage& stage) {
    const WordScanner scan = std::get<WordScanner>(stage);
    return scan != ScanSingleDigits && scan != ScanDigitRuns;
  };
  has_safe_cuts_ =
      std::ranges::all_of(stages_, is_scanner) && std::ranges::any_of(stages_, cuts_words);
}

Status PreTokenizer::Split(std::string_view text, size_t stage, PieceVisitor visit) const {
  if (stage == stages_.size()) return visit(text);
  const auto next = [&](std::string_view piece) { return Split(piece, stage + 1, visit); };
  if (const auto* regex = std::get_if<RegexSplitter>(&stages_[stage])) {
    return regex->Split(text, next);
  }
  const auto* marks = std::get_if<MarkSplitter>(&stages_[stage]);
  while (!text.empty()) {
    const size_t size =
        marks ? marks->NextCut(text, 1) : std::get<WordScanner>(stages_[stage])(text);
    RETURN_IF_ERROR(next(text.substr(0, size)));
    text.remove_prefix(size);
  }
  return OkStatus();
}

// Between a letter and whitespace is safe. In each word scanner, a word that holds a letter ends
// at whitespace exactly as it would at the end of the text, and no word depends on text before it.
// The digit scanners cut by single characters, so their other cuts stay where they were.
size_t PreTokenizer::NextSafeCut(std::string_view text, size_t from) const {
  from = std::max<size_t>(from, 1);
  if (const auto* marks = stages_.empty() ? nullptr : std::get_if<MarkSplitter>(stages_.data())) {
    return marks->NextCut(text, from);
  }
  if (!has_safe_cuts_) return text.size();
  for (size_t at = from; at < text.size(); ++at) {
    const bool is_blank = text[at] == ' ' || text[at] == '\n';
    if (is_blank && IsIn(kLetter, CharacterBefore(text, at).code_point)) return at;
  }
  return text.size();
}

}  // namespace reprise
