#pragma once

#include <string_view>
#include <utility>
#include <vector>

namespace reprise::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharacterRange {
  char32_t first = 0;
  char32_t last = 0;

  friend auto operator<=>(const CharacterRange&, const CharacterRange&) = default;
  template <typename H>
  friend H AbslHashValue(H hash, const CharacterRange& range) {
    return H::combine(std::move(hash), range.first, range.last);
  }
};

// A set of Unicode characters. Surrogates are not characters, and are never in it.
class CharacterSet {
 public:
  CharacterSet() = default;
  // The ranges may overlap, and come in any order.
  explicit CharacterSet(std::vector<CharacterRange> ranges);

  static CharacterSet Between(char32_t first, char32_t last) {
    return CharacterSet({CharacterRange{first, last}});
  }
  static CharacterSet All() { return Between(0, kLastCharacter); }
  static CharacterSet Of(std::string_view utf8);

  // Ascending, with a gap after each.
  const std::vector<CharacterRange>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool Contains(char32_t character) const;

  CharacterSet operator~() const;
  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator&(const CharacterSet& other) const;

  friend bool operator==(const CharacterSet&, const CharacterSet&) = default;
  template <typename H>
  friend H AbslHashValue(H hash, const CharacterSet& set) {
    return H::combine(std::move(hash), set.ranges_);
  }

 private:
  std::vector<CharacterRange> ranges_;
};

}  // namespace reprise::grammar
