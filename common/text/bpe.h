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

namespace reprise {

// Byte-pair encoding of single words. Immutable, and so thread-safe.
class Bpe {
 public:
  struct Merge {
    TokenId left;
    TokenId right;
    TokenId merged;
  };
  using ByteIds = std::array<std::optional<TokenId>, 256>;

  // `ids` maps each token's bytes to its id, and `merges` come in order of priority. With
  // `ignore_merges`, a word that is a token stays whole even if the merges would not build it.
  //
  // Merging starts from a word's bytes. With a `fallback`, words and tokens are UTF-8, and it
  // starts from characters: only one that is no token gives the fallback's tokens for its bytes.
  Bpe(const absl::flat_hash_map<std::string, TokenId>& ids, std::span<const Merge> merges,
      bool ignore_merges, const std::optional<ByteIds>& fallback = std::nullopt);

  // Appends the ids of `word`, in O(n log n) time. Bytes that have no token are left out.
  void Encode(std::string_view word, std::vector<TokenId>& ids) const;

  // Encode gives `word` at least this many ids. Takes linear time and no memory.
  size_t FewestTokens(std::string_view word) const;

 private:
  struct Rule {
    uint32_t rank;
    TokenId merged;
  };

  const Rule* FindRule(TokenId left, TokenId right) const;
  void AppendSymbols(std::string_view word, std::vector<TokenId>& ids) const;
  // These two merge the tail of `ids` that starts at `first`, and give equal results.
  void MergeByScanning(std::vector<TokenId>& ids, size_t first) const;
  void MergeByHeap(std::vector<TokenId>& ids, size_t first) const;

  ByteIds byte_ids_;
  absl::flat_hash_map<char32_t, TokenId> wide_character_ids_;  // Empty without a fallback.
  std::array<size_t, 256> longest_token_with_{};               // By byte; its size in bytes.
  absl::flat_hash_map<uint64_t, Rule> rules_;
  absl::flat_hash_map<std::string, TokenId> whole_words_;  // Those that encode as one token.
};

}  // namespace reprise
