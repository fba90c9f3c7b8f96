#pragma once

#include <string>
#include <string_view>

namespace reprise {

// A tokenizer.json with a token for every byte, a few merges, and the special tokens <s> and </s>.
// It cuts words by the regular expression `pattern`.
std::string ByteTokenizerJson(std::string_view pattern, bool nfc);

}  // namespace reprise
