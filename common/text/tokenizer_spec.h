// What a tokenizer.json says, checked, with its tokens turned from their printable spelling into
// the bytes that they stand for.
#pragma once

#include <optional>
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

struct Normalizer {
  bool nfc = false;  // For byte-level files. The other two are for those with byte fallback.
  bool starts_with_mark = false;  // Puts a kSpaceMark before any text that is not empty.
  bool marks_spaces = false;

  bool changes_text() const { return nfc || starts_with_mark || marks_spaces; }
  // The result may lie in `storage`.
  std::string_view Apply(std::string_view text, std::string& storage) const;
};

// The Metaspace pre-tokenizer marks spaces. This says which stretches between added tokens it also
// starts with a mark, if they have none.
enum class Metaspace { kNever, kFirst, kAlways };

struct TokenizerSpec {
  std::vector<std::string> token_bytes;  // By id, added tokens included. Empty for an unused id.
  std::vector<AddedToken> added_tokens;
  Normalizer normalizer;
  std::optional<Metaspace> metaspace;
  std::vector<PreTokenizer::Stage> stages;

  absl::flat_hash_map<std::string, TokenId> bpe_ids;
  std::vector<Bpe::Merge> merges;
  bool ignore_merges = false;
  std::optional<Bpe::ByteIds> fallback;  // Absent in a byte-level file.
  bool strips_first_space = false;       // Of decoded text.

  // What the post-processor puts around a text.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

// The file's truncation and padding are ignored, as transformers ignores them unless asked.
StatusOr<TokenizerSpec> ReadTokenizerSpec(const Json& file);
StatusOr<TokenizerSpec> ParseTokenizerSpec(std::string_view tokenizer_json);

}  // namespace reprise
