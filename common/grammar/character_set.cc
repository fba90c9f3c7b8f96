#include "common/grammar/character_set.h"

#include <algorithm>

#include "common/text/utf8.h"

namespace reprise::grammar {

CharacterSet::CharacterSet(std::vector<CharacterRange> ranges) {
  constexpr char32_t kBeforeSurrogates = 0xD7FF;
  constexpr char32_t kAfterSurrogates = 0xE000;
  const auto add = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (!ranges_.empty() && first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, last);
    } else {
      ranges_.push_back({first, last});
    }
  };
  std::ranges::sort(ranges);
  ranges_.reserve(ranges.size() + 1);
  for (const auto& [first, last] : ranges) add(first, std::min(last, kBeforeSurrogates));
  for (const auto& [first, last] : ranges) {
    add(std::max(first, kAfterSurrogates), std::min(last, kLastCharacter));
  }
}

CharacterSet CharacterSet::Of(std::string_view utf8) {
  std::vector<CharacterRange> ranges;
  for (size_t at = 0; at < utf8.size();) {
    const Utf8Character character = CharacterAt(utf8, at);
    ranges.push_back({character.code_point, character.code_point});
    at += character.size;
  }
  return CharacterSet(std::move(ranges));
}

bool CharacterSet::Contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &CharacterRange::last);
  return range != ranges_.end() && range->first <= character;
}

CharacterSet CharacterSet::operator~() const {
  std::vector<CharacterRange> gaps;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharacterSet(std::move(gaps));
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
  std::vector<CharacterRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharacterSet(std::move(both));
}

CharacterSet CharacterSet::operator&(const CharacterSet& other) const {
  CharacterSet common;
  for (auto a = ranges_.begin(), b = other.ranges_.begin();
       a != ranges_.end() && b != other.ranges_.end();) {
    const CharacterRange range = {std::max(a->first, b->first), std::min(a->last, b->last)};
    if (range.first <= range.last) common.ranges_.push_back(range);
    ++(a->last < b->last ? a : b);
  }
  return common;
}

}  // namespace reprise::grammar
