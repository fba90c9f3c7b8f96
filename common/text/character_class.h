// The properties of characters that tokenizing depends on, as the `tokenizers` library sees them.
// They come from a table of our own, so ids do not change with the system's version of Unicode.
#pragma once

#include <cstdint>

namespace reprise {

enum CharacterClass : uint16_t {
  kLetter = 1 << 0,           // \p{L}
  kNumber = 1 << 1,           // \p{N}
  kWhitespace = 1 << 2,       // \s
  kNumeral = 1 << 3,          // What the Digits pre-tokenizer isolates.
  kWordCharacter = 1 << 4,    // What may not touch a `single_word` token.
  kDecomposable = 1 << 5,     // Has a canonical decomposition.
  kNfcTrigger = 1 << 6,       // NFC may replace it, reorder it, or join it to what comes before.
  kUpperOrCaseless = 1 << 7,  // [\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]
  kLowerOrCaseless = 1 << 8,  // [\p{Ll}\p{Lm}\p{Lo}\p{M}]
  kHan = 1 << 9,              // \p{Han}
};

// The CharacterClass bits of every code point, indexed by it.
const uint16_t* CharacterClasses();

inline bool IsIn(CharacterClass wanted, char32_t code_point) {
  static const uint16_t* const classes = CharacterClasses();
  return (classes[code_point] & wanted) != 0;
}

}  // namespace reprise
