// What a tokenizer.json says, checked, with its tokens turned from their printable spelling into
// the bytes that they stand for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/text/added_tokens.h"
#include "common/text/bpe.h"
#include "common/text/pre_tokenizer.h"

namespace reprise {

struct TokenizerSpec {
  std::vector<std::string> token_bytes;  // By id, added tokens included. Empty for an unused id.
  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  std::vector<PreTokenizer::Stage> stages;

  absl::flat_hash_map<std::string, TokenId> bpe_ids;
  std::vector<Bpe::Merge> merges;
  bool ignore_merges = false;

  // What the post-processor puts around a text.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

// The file's truncation and padding are ignored, as transformers ignores them unless asked.
StatusOr<TokenizerSpec> ReadTokenizerSpec(const Json& file);
StatusOr<TokenizerSpec> ParseTokenizerSpec(std::string_view tokenizer_json);

}  // namespace reprise
