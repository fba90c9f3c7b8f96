// Kimi's tokenizer, which is published as a list of tokens in tiktoken's format and a Python class.
#pragma once

#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/status.h"

namespace reprise {

inline constexpr std::string_view kTiktokenFile = "tiktoken.model";

// Whether a parsed tokenizer_config.json names that class. The list does not say how text is cut
// into words, so no other class's can be used.
bool NamesKimisTokenizer(const Json& settings);

// The tokenizer.json that does what the class does with `list`. Fingerprints cover the result in
// place of the list, so it must never change.
StatusOr<std::string> ConvertKimisTokenizer(std::string_view list, const Json& settings);

}  // namespace reprise
