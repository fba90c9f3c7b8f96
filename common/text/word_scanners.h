// The regular expressions with which the supported families cut text into words, written as code.
// They run several times faster than a regex engine, and in linear time and constant space.
#pragma once

#include <cstddef>
#include <string_view>

namespace reprise {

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
