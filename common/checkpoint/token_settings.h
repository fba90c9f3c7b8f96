// What tokenizer_config.json, special_tokens_map.json and added_tokens.json add to tokenizer.json,
// read as transformers' AutoTokenizer reads them. Errors name the file and the key.
#pragma once

#include <map>
#include <string>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/checkpoint/model_files.h"

namespace reprise {

// The tokens that a chat template can print by name: `bos_token` and its like, any other key that
// ends in `_token`, and the keys of `extra_special_tokens`. One that is null is left out.
using NamedTokens = std::map<std::string, std::string>;
StatusOr<NamedTokens> FindNamedTokens(const ModelFiles& files);

// Brings the "added_tokens" of `tokenizer`, which is the parsed tokenizer.json, up to date with the
// other files. A token that the vocabulary lacks takes the next free id.
Status AddTokensOfSettings(const ModelFiles& files, Json& tokenizer);

// The parsed tokenizer.json, with those tokens. UNIMPLEMENTED for a setting that would make
// transformers encode or decode in another way.
StatusOr<Json> ReadWholeTokenizer(const ModelFiles& files);

// Whether special_tokens_map.json and added_tokens.json count. They do not once
// tokenizer_config.json lists the added tokens itself.
StatusOr<bool> UsesOlderTokenFiles(const ModelFiles& files);

// The SHA-256 of what the files outside the fingerprint do to prompts, or empty if they do nothing.
StatusOr<std::string> HashExtraFiles(const ModelFiles& files);

}  // namespace reprise
