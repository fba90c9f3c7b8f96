#include "common/text/added_tokens.h"

#include <algorithm>

#include "common/text/character_class.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

uint64_t EdgeKey(uint32_t node, unsigned char byte) { return uint64_t{node} << 8 | byte; }

bool TouchesWord(std::string_view text, ByteRange range, ByteRange within) {
  return (range.begin > within.begin &&
          IsIn(kWordCharacter, CharacterBefore(text, range.begin).code_point)) ||
         (range.end < within.end && IsIn(kWordCharacter, CharacterAt(text, range.end).code_point));
}

// Widens `range` over the whitespace that `token` swallows, as far as `bounds`.
ByteRange WithWhitespace(std::string_view text, const AddedToken& token, ByteRange range,
                         ByteRange bounds) {
  while (token.lstrip && range.begin > bounds.begin) {
    const auto [code_point, size] = CharacterBefore(text, range.begin);
    if (!IsIn(kWhitespace, code_point)) break;
    range.begin -= size;
  }
  while (token.rstrip && range.end < bounds.end) {
    const auto [code_point, size] = CharacterAt(text, range.end);
    if (!IsIn(kWhitespace, code_point)) break;
    range.end += size;
  }
  return range;
}

// How many bytes from `at` on lie outside every message.
size_t RoomBeforeMessage(size_t at, std::span<const ByteRange> message_ranges) {
  const auto next = std::ranges::upper_bound(message_ranges, at, {}, &ByteRange::end);
  if (next == message_ranges.end()) return SIZE_MAX;
  return std::max(next->begin, at) - at;
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)), token_at_node_(1) {
  for (uint32_t index = 0; const AddedToken& token : tokens_) {
    uint32_t node = 0;
    for (const char byte : token.content) {
      node = edges_.try_emplace(EdgeKey(node, byte), edges_.size() + 1).first->second;
    }
    token_at_node_.resize(edges_.size() + 1);
    token_at_node_[node] = index++;
    starts_token_[static_cast<unsigned char>(token.content[0])] = true;
  }
}

std::vector<AddedTokenMatcher::Match> AddedTokenMatcher::FindAll(
    std::string_view text, ByteRange within, std::span<const ByteRange> message_ranges) const {
  std::vector<Match> matches;
  if (tokens_.empty()) return matches;
  for (size_t at = within.begin; at < within.end;) {
    const AddedToken* token =
        starts_token_[static_cast<unsigned char>(text[at])]
            ? LongestAt(text.substr(at, within.end - at), RoomBeforeMessage(at, message_ranges))
            : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const ByteRange range = {at, at + token->content.size()};
    at = range.end;
    if (token->single_word && TouchesWord(text, range, within)) continue;
    const size_t done = matches.empty() ? within.begin : matches.back().range.end;
    matches.push_back({token->id, WithWhitespace(text, *token, range, {done, within.end})});
    at = matches.back().range.end;
  }
  return matches;
}

const AddedToken* AddedTokenMatcher::LongestAt(std::string_view text, size_t special_room) const {
  const AddedToken* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find(EdgeKey(node, byte));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (!token_at_node_[node]) continue;
    const AddedToken& token = tokens_[*token_at_node_[node]];
    if (!token.special || token.content.size() <= special_room) longest = &token;
  }
  return longest;
}

}  // namespace reprise
