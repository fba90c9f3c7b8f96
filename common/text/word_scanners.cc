#include "common/text/word_scanners.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "common/text/character_class.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// The expressions divide characters into these three classes and a fourth: all the others.
constexpr uint16_t kPatternClasses = kLetter | kNumber | kWhitespace;
constexpr uint16_t kOtherCharacter = 0;

class WordCursor {
 public:
  explicit WordCursor(std::string_view text, uint16_t mask = kPatternClasses)
      : text_(text), mask_(mask) {}

  // The class at byte `at`. The end of the text counts as whitespace.
  uint16_t ClassAt(size_t at) const {
    return at < text_.size() ? classes_[CharacterAt(text_, at).code_point] & mask_ : kWhitespace;
  }

  // The end of the run of one class that starts at `at`, cut at `limit` characters.
  size_t EndOfRun(size_t at, size_t limit = SIZE_MAX) const {
    const uint16_t wanted = ClassAt(at);
    for (; at < text_.size() && limit > 0; --limit) {
      const auto [code_point, size] = CharacterAt(text_, at);
      if ((classes_[code_point] & mask_) != wanted) break;
      at += size;
    }
    return at;
  }

 private:
  const uint16_t* classes_ = CharacterClasses();
  std::string_view text_;
  uint16_t mask_;
};

// 's|'t|'re|'ve|'m|'ll|'d, or 0 if there is no match.
size_t ScanContraction(std::string_view text, bool ignore_case) {
  if (!text.starts_with('\'')) return 0;
  const auto fold = [&](char c) { return ignore_case ? absl::ascii_tolower(c) : c; };
  for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
    if (std::ranges::equal(text.substr(1, ending.size()), ending, {}, fold)) {
      return 1 + ending.size();
    }
  }
  // The long s is the one character outside ASCII that folds to one of those letters.
  constexpr std::string_view kLongS = "'\u017F";
  return ignore_case && text.starts_with(kLongS) ? kLongS.size() : 0;
}

// \s+(?!\S)|\s+ on a run of whitespace that ends at `end`: the last one goes with the next word.
size_t ScanWhitespace(std::string_view text, size_t end) {
  const size_t last = end - CharacterBefore(text, end).size;
  return end == text.size() || last == 0 ? end : last;
}

// " ?[^\s\p{L}\p{N}]+[`trailing`]*|\s*[\r\n]+|\s+(?!\S)|\s+", at neither a letter nor a number.
size_t ScanSymbolsOrWhitespace(std::string_view text, std::string_view trailing) {
  const WordCursor cursor(text);
  if (const size_t start = text[0] == ' ' ? 1 : 0; cursor.ClassAt(start) == kOtherCharacter) {
    return std::min(text.find_first_not_of(trailing, cursor.EndOfRun(start)), text.size());
  }
  const size_t end = cursor.EndOfRun(0);
  const size_t last_break = text.substr(0, end).find_last_of("\r\n");
  return last_break != std::string_view::npos ? last_break + 1 : ScanWhitespace(text, end);
}

// kLlama3Pattern, with numbers cut every `kMaxDigits`.
template <size_t kMaxDigits>
size_t ScanLlama3Word(std::string_view text) {
  if (const size_t size = ScanContraction(text, /*ignore_case=*/true)) return size;
  const WordCursor cursor(text);
  const uint16_t first = cursor.ClassAt(0);
  if (first == kLetter) return cursor.EndOfRun(0);
  if (first == kNumber) return cursor.EndOfRun(0, kMaxDigits);

  const size_t second_at = CharacterAt(text, 0).size;
  if (cursor.ClassAt(second_at) == kLetter && text[0] != '\r' && text[0] != '\n') {
    return cursor.EndOfRun(second_at);
  }
  return ScanSymbolsOrWhitespace(text, "\r\n");
}

// The expressions that cut words where their case changes.
enum class CasedPattern { kO200k, kTekken, kKimi };

// What U*L+ and U+ match from `at` on, for the classes U of kUpperOrCaseless and L of
// kLowerOrCaseless, less those in `excluded`. Each is an end, or 0 for no match.
struct CasedEnds {
  size_t with_lower = 0;
  size_t upper = 0;
};

CasedEnds FindCasedEnds(std::string_view text, size_t at, uint16_t excluded) {
  const uint16_t* const classes = CharacterClasses();
  CasedEnds ends;
  for (bool in_upper = true; at < text.size();) {
    const auto [code_point, size] = CharacterAt(text, at);
    const uint16_t bits = (classes[code_point] & excluded) == 0 ? classes[code_point] : 0;
    in_upper = in_upper && (bits & kUpperOrCaseless) != 0;
    const bool is_lower = (bits & kLowerOrCaseless) != 0;
    if (!in_upper && !is_lower) break;
    at += size;
    if (in_upper) ends.upper = at;
    if (is_lower) ends.with_lower = at;
  }
  return ends;
}

template <CasedPattern kPattern>
size_t ScanCasedWord(std::string_view text) {
  using enum CasedPattern;
  constexpr uint16_t kApart = kPattern == kKimi ? uint16_t{kHan} : 0;
  if (const WordCursor han(text, kApart); han.ClassAt(0) != 0) return han.EndOfRun(0);
  const WordCursor cursor(text);
  const uint16_t first = cursor.ClassAt(0);
  if (first == kNumber) return cursor.EndOfRun(0, kPattern == kTekken ? 1 : 3);

  const bool may_lead = first != kLetter && text[0] != '\r' && text[0] != '\n';
  const CasedEnds led =
      may_lead ? FindCasedEnds(text, CharacterAt(text, 0).size, kApart) : CasedEnds();
  const CasedEnds bare = led.with_lower == 0 ? FindCasedEnds(text, 0, kApart) : CasedEnds();
  // In the order in which the expression tries them.
  for (const size_t end : {led.with_lower, bare.with_lower, led.upper, bare.upper}) {
    if (end == 0) continue;
    return kPattern == kTekken ? end
                               : end + ScanContraction(text.substr(end), /*ignore_case=*/true);
  }
  return ScanSymbolsOrWhitespace(text, kPattern == kKimi ? "\r\n" : "\r\n/");
}

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// GLM's too.
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// That of gpt-oss and Phi-4-mini.
constexpr std::string_view kO200kPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// Mistral's, from Nemo on.
constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

WordScanner FindWordScanner(std::string_view pattern) {
  if (pattern == kGpt2Pattern) return ScanGpt2Word;
  if (pattern == kLlama3Pattern) return ScanLlama3Word<3>;
  if (pattern == kQwen2Pattern) return ScanLlama3Word<1>;
  if (pattern == kO200kPattern) return ScanCasedWord<CasedPattern::kO200k>;
  if (pattern == kTekkenPattern) return ScanCasedWord<CasedPattern::kTekken>;
  if (pattern == kKimiPattern) return ScanCasedWord<CasedPattern::kKimi>;
  return nullptr;
}

size_t ScanGpt2Word(std::string_view text) {
  if (const size_t size = ScanContraction(text, /*ignore_case=*/false)) return size;
  const WordCursor cursor(text);
  const size_t start = text[0] == ' ' ? 1 : 0;
  if (cursor.ClassAt(start) != kWhitespace) return cursor.EndOfRun(start);
  return ScanWhitespace(text, cursor.EndOfRun(0));
}

size_t ScanSingleDigits(std::string_view text) {
  const WordCursor cursor(text, kNumeral);
  return cursor.EndOfRun(0, cursor.ClassAt(0) == kNumeral ? 1 : SIZE_MAX);
}

size_t ScanDigitRuns(std::string_view text) { return WordCursor(text, kNumeral).EndOfRun(0); }

}  // namespace reprise
