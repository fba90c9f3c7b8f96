#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/grammar/character_set.h"

namespace reprise {

class ModelFiles;

// Most tokens are plain: up to this many whole characters, all of PlainCharacters(). Where any such
// text up to some length may come next, as in a string, those tokens need not be tried one by one.
inline constexpr int kLongestPlainToken = 16;
const grammar::CharacterSet& PlainCharacters();

// A tree of tokens by their bytes, with each node before those below it.
struct TrieNode {
  int32_t end = 0;  // The index after the last node below it.
  TokenId token : 24 = -1;
  int32_t longest : 8 = 0;  // Of the tokens here and below. One that is not plain is too long.
  uint32_t depth : 24 = 0;  // 0 for a first byte.
  uint32_t byte : 8 = 0;
};

// A model's tokens, arranged for making masks. Immutable.
class Vocabulary {
 public:
  struct Token {
    std::string bytes;  // If it is empty, no grammar allows the token.
    bool special = false;
  };

  explicit Vocabulary(std::vector<Token> tokens);
  // The first `size` ids of a model's tokenizer.
  static StatusOr<Vocabulary> Read(const ModelFiles& files, int size);

  int size() const { return static_cast<int>(tokens_.size()); }
  const Token& operator[](TokenId id) const { return tokens_[id]; }

  // Special tokens are in none of these.
  std::span<const uint32_t> PlainMask(int longest) const { return plain_masks_[longest]; }
  std::span<const TrieNode> plain_trie() const { return plain_trie_; }
  std::span<const TrieNode> other_trie() const { return other_trie_; }
  size_t longest_token() const { return longest_token_; }

 private:
  std::vector<TrieNode> MakeTrie(std::vector<TokenId> ids) const;

  std::vector<Token> tokens_;
  std::vector<std::vector<uint32_t>> plain_masks_;
  std::vector<TrieNode> plain_trie_;
  std::vector<TrieNode> other_trie_;
  size_t longest_token_ = 0;
};

}  // namespace reprise
