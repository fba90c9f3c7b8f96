// What the readers of a reply share. Each reads from a Cursor in small steps, and takes from it
// only what it is sure of, so the text that waits is never much longer than a mark.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace reprise {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

inline bool IsWhiteSpace(char c) { return kWhiteSpace.find(c) != std::string_view::npos; }

inline std::string_view WithoutLeadingSpace(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
}

inline std::string_view WithoutTrailingSpace(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);  // npos + 1 is 0.
}

inline std::string_view WithoutOuterSpace(std::string_view text) {
  return WithoutLeadingSpace(WithoutTrailingSpace(text));
}

// A mark's words are parted by white space. The bracket that opens a list after a tag is a word.
inline std::string_view FirstWord(std::string_view mark) {
  mark = WithoutLeadingSpace(mark);
  mark = mark.substr(0, mark.find_first_of(kWhiteSpace));
  if (mark.ends_with(">[") || mark.ends_with("][")) mark.remove_suffix(1);
  return mark;
}

// What came of a step.
enum class Progress : uint8_t {
  kAdvanced,  // Take another.
  kWaiting,   // It needs more of the reply. Never the result once the reply has ended.
  kDone,
  kFailed,
};

enum class Match : uint8_t { kYes, kNo, kTooSoon };

struct Cursor {
  Match Peek(std::string_view word) const {
    if (rest.starts_with(word)) return Match::kYes;
    return !is_last && word.starts_with(rest) ? Match::kTooSoon : Match::kNo;
  }

  // As Peek, and passes over a word that is there.
  Match Skip(std::string_view word) {
    const Match match = Peek(word);
    if (match == Match::kYes) rest.remove_prefix(word.size());
    return match;
  }

  void SkipSpace() { rest = WithoutLeadingSpace(rest); }

  char Take() {
    const char c = rest.front();
    rest.remove_prefix(1);
    return c;
  }

  // For a reader that needs more than there is.
  Progress Starved() const { return is_last ? Progress::kFailed : Progress::kWaiting; }

  // Passes over as many words of `mark` as have come, and removes them from it.
  Progress SkipMark(std::string_view& mark) {
    for (mark = WithoutLeadingSpace(mark); !mark.empty(); mark = WithoutLeadingSpace(mark)) {
      SkipSpace();
      const std::string_view word = FirstWord(mark);
      if (const Match match = Skip(word); match != Match::kYes) {
        return match == Match::kNo ? Progress::kFailed : Progress::kWaiting;
      }
      mark.remove_prefix(word.size());
    }
    return Progress::kDone;
  }

  std::string_view rest;
  bool is_last = false;  // The reply ends with `rest`.
};

}  // namespace reprise
