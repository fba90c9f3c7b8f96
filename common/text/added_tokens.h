#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/token.h"
#include "common/text/byte_range.h"

namespace reprise {

// A token that is found in the text as it stands, ahead of BPE. The fields are tokenizer.json's.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool special = false;      // Only a template may place it.
  bool normalized = false;   // Looked for after normalization rather than before.
  bool single_word = false;  // Not inside a word.
  bool lstrip = false;       // Swallows the whitespace before it.
  bool rstrip = false;       // Swallows the whitespace after it.
};

// Finds added tokens: the leftmost, and of those the longest. Thread-safe.
class AddedTokenMatcher {
 public:
  struct Match {
    TokenId id;
    ByteRange range;  // With any whitespace that it swallows.
  };

  // No token's content may be empty.
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // The matches within the part `within` of `text`, in order. A special token is passed over where
  // it overlaps one of `message_ranges`, none of which is empty. All ranges count from the start of
  // `text`.
  std::vector<Match> FindAll(std::string_view text, ByteRange within,
                             std::span<const ByteRange> message_ranges) const;

 private:
  // The longest token that starts `text`. A special one may be `special_room` bytes at most.
  const AddedToken* LongestAt(std::string_view text, size_t special_room) const;

  std::vector<AddedToken> tokens_;
  // A trie whose root is node 0. An edge is keyed by its node times 256, plus its byte.
  absl::flat_hash_map<uint64_t, uint32_t> edges_;
  std::vector<std::optional<uint32_t>> token_at_node_;
  std::array<bool, 256> starts_token_{};
};

}  // namespace reprise
