// The regular expressions with which the supported families cut text into words, written as code.
// They run several times faster than a regex engine, and in linear time and constant space.
#pragma once

#include <cstddef>
#include <string_view>

namespace reprise {

// Kimi's expression, which its checkpoints have only in Python code.
inline constexpr std::string_view kKimiPattern =
    R"([\p{Han}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Returns the length of the first word of `text`, which is valid UTF-8 and not empty.
using WordScanner = size_t (*)(std::string_view text);

// The scanner that equals the regular expression `pattern`, or null if there is none.
WordScanner FindWordScanner(std::string_view pattern);

// GPT-2's expression, which is built into the ByteLevel pre-tokenizer.
size_t ScanGpt2Word(std::string_view text);

// The Digits pre-tokenizer, with `individual_digits` on and off.
size_t ScanSingleDigits(std::string_view text);
size_t ScanDigitRuns(std::string_view text);

}  // namespace reprise
