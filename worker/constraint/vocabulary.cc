#include "worker/constraint/vocabulary.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "common/checkpoint/token_settings.h"
#include "common/text/tokenizer.h"
#include "common/text/utf8.h"
#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

bool IsPlain(std::string_view bytes) {
  if (ValidUtf8Prefix(bytes) < bytes.size() || CountCodePoints(bytes) > kLongestPlainToken) {
    return false;
  }
  for (size_t at = 0; at < bytes.size();) {
    const Utf8Character character = CharacterAt(bytes, at);
    if (!PlainCharacters().Contains(character.code_point)) return false;
    at += character.size;
  }
  return true;
}

}  // namespace

// All that both a JSON string and a pattern's `.` take as it is.
const grammar::CharacterSet& PlainCharacters() {
  using grammar::CharacterSet;
  static const CharacterSet plain =
      ~(CharacterSet::Between(0, 0x1F) | CharacterSet::Of("\"\\\u2028\u2029"));
  return plain;
}

Vocabulary::Vocabulary(std::vector<Token> tokens)
    : tokens_(std::move(tokens)),
      plain_masks_(kLongestPlainToken + 1, std::vector<uint32_t>(MaskWords(size()))) {
  std::vector<TokenId> plain;
  std::vector<TokenId> others;
  for (TokenId id = 0; id < size(); ++id) {
    const Token& token = tokens_[id];
    if (token.special || token.bytes.empty()) continue;
    (IsPlain(token.bytes) ? plain : others).push_back(id);
    longest_token_ = std::max(longest_token_, token.bytes.size());
  }
  for (const TokenId id : plain) {
    for (size_t i = CountCodePoints(tokens_[id].bytes); i < plain_masks_.size(); ++i) {
      Allow(plain_masks_[i].data(), id);
    }
  }
  plain_trie_ = MakeTrie(std::move(plain));
  other_trie_ = MakeTrie(std::move(others));
}

StatusOr<Vocabulary> Vocabulary::Read(const ModelFiles& files, int size) {
  ASSIGN_OR_RETURN(const Json file, ReadWholeTokenizer(files));
  ASSIGN_OR_RETURN(const std::unique_ptr<Tokenizer> tokenizer, Tokenizer::FromParsedJson(file));
  std::vector<Token> tokens(size);
  for (TokenId id = 0; id < size; ++id) {
    tokens[id] = {std::string(tokenizer->Bytes(id)), tokenizer->IsSpecial(id)};
  }
  return Vocabulary(std::move(tokens));
}

std::vector<TrieNode> Vocabulary::MakeTrie(std::vector<TokenId> ids) const {
  std::ranges::sort(ids, {}, [&](TokenId id) { return std::string_view(tokens_[id].bytes); });
  std::vector<TrieNode> nodes;
  std::vector<size_t> path;
  const auto close_below = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].end = nodes.size();
  };
  std::string_view last;
  for (const TokenId id : ids) {
    const std::string_view bytes = tokens_[id].bytes;
    // A token with the same bytes as the last gets a node of its own beside that one's.
    const size_t shared = std::ranges::mismatch(bytes, last).in1 - bytes.begin();
    close_below(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      const auto depth = static_cast<uint32_t>(path.size());
      path.push_back(nodes.size());
      nodes.push_back({.depth = depth, .byte = static_cast<uint8_t>(bytes[depth])});
    }
    nodes.back().token = id;
    const int length = IsPlain(bytes) ? CountCodePoints(bytes) : kLongestPlainToken + 1;
    for (const size_t node : path) nodes[node].longest = std::max<int>(nodes[node].longest, length);
    last = bytes;
  }
  close_below(0);
  return nodes;
}

}  // namespace reprise
