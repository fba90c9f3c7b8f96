#include "common/text/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>

#include "common/text/utf8.h"

namespace reprise {
namespace {

// Up to here, searching every pair for each merge is faster than keeping a heap.
constexpr size_t kShortWord = 32;
constexpr uint32_t kNoRank = UINT32_MAX;
constexpr TokenId kMergedAway = -1;

uint64_t PackPair(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

Bpe::Bpe(const absl::flat_hash_map<std::string, TokenId>& ids, std::span<const Merge> merges,
         bool ignore_merges, const std::optional<ByteIds>& fallback)
    : byte_ids_(fallback.value_or(ByteIds())) {
  longest_token_with_.fill(1);
  rules_.reserve(merges.size());
  for (uint32_t rank = 0; const Merge& merge : merges) {
    rules_[PackPair(merge.left, merge.right)] = {rank++, merge.merged};
  }
  for (const auto& [bytes, id] : ids) {
    if (bytes.size() == 1) byte_ids_[static_cast<unsigned char>(bytes[0])] = id;
    if (fallback && bytes.size() > 1 && CharacterAt(bytes, 0).size == bytes.size()) {
      wide_character_ids_[CharacterAt(bytes, 0).code_point] = id;
    }
    for (const unsigned char byte : bytes) {
      longest_token_with_[byte] = std::max(longest_token_with_[byte], bytes.size());
    }
  }
  whole_words_.reserve(ids.size());
  std::vector<TokenId> encoded;
  for (const auto& [bytes, id] : ids) {
    encoded.clear();
    if (!ignore_merges) Encode(bytes, encoded);
    if (ignore_merges || (encoded.size() == 1 && encoded[0] == id)) whole_words_[bytes] = id;
  }
}

void Bpe::Encode(std::string_view word, std::vector<TokenId>& ids) const {
  const auto whole = whole_words_.find(absl::string_view(word.data(), word.size()));
  if (whole != whole_words_.end()) {
    ids.push_back(whole->second);
    return;
  }
  const size_t first = ids.size();
  AppendSymbols(word, ids);
  if (ids.size() - first > kShortWord) {
    MergeByHeap(ids, first);
  } else {
    MergeByScanning(ids, first);
  }
}

void Bpe::AppendSymbols(std::string_view word, std::vector<TokenId>& ids) const {
  for (size_t at = 0; at < word.size(); ++at) {
    const auto byte = static_cast<unsigned char>(word[at]);
    if (byte >= 0xC0 && !wide_character_ids_.empty()) {
      const auto [code_point, size] = CharacterAt(word, at);
      if (const auto token = wide_character_ids_.find(code_point);
          token != wide_character_ids_.end()) {
        ids.push_back(token->second);
        at += size - 1;
        continue;
      }
    }
    if (byte_ids_[byte]) ids.push_back(*byte_ids_[byte]);
  }
}

// A byte is at least 1/n of a token, if no token that has it is longer than n.
size_t Bpe::FewestTokens(std::string_view word) const {
  std::array<size_t, 256> counts{};
  for (const unsigned char byte : word) ++counts[byte];
  size_t tokens = 0;
  for (size_t byte = 0; byte < counts.size(); ++byte) {
    if (byte_ids_[byte]) tokens += counts[byte] / longest_token_with_[byte];
  }
  return tokens;
}

const Bpe::Rule* Bpe::FindRule(TokenId left, TokenId right) const {
  const auto rule = rules_.find(PackPair(left, right));
  return rule == rules_.end() ? nullptr : &rule->second;
}

void Bpe::MergeByScanning(std::vector<TokenId>& ids, size_t first) const {
  std::array<Rule, kShortWord> rules;  // [i] would merge symbols i and i + 1.
  const auto look_up = [&](size_t i) {
    const size_t at = first + i;
    const Rule* rule = at + 1 < ids.size() ? FindRule(ids[at], ids[at + 1]) : nullptr;
    rules[i] = rule != nullptr ? *rule : Rule{kNoRank, kMergedAway};
  };
  for (size_t i = 0; first + i < ids.size(); ++i) look_up(i);
  while (ids.size() > first + 1) {
    const std::span live(rules.data(), ids.size() - first);
    const auto best = std::ranges::min_element(live, {}, &Rule::rank);
    if (best->rank == kNoRank) return;
    const size_t i = best - live.begin();
    ids[first + i] = best->merged;
    ids.erase(ids.begin() + first + i + 1);
    std::shift_left(best, live.end(), 1);
    look_up(i);
    if (i > 0) look_up(i - 1);
  }
}

void Bpe::MergeByHeap(std::vector<TokenId>& ids, size_t first) const {
  const std::span symbols = std::span(ids).subspan(first);
  const auto size = static_cast<uint32_t>(symbols.size());
  // A symbol covers the positions of those merged into it. Its first position holds its id, and
  // its first and last positions each name the other, which links it to both neighbours.
  std::vector<uint32_t> other_end(size);
  for (uint32_t i = 0; i < size; ++i) other_end[i] = i;
  const auto rule_at = [&](uint32_t at) -> const Rule* {
    if (symbols[at] == kMergedAway || other_end[at] + 1 == size) return nullptr;
    return FindRule(symbols[at], symbols[other_end[at] + 1]);
  };

  // (rank, position) pairs: the lowest rank merges first, and of equal ranks the leftmost.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> candidates;
  const auto offer = [&](uint32_t at) {
    if (const Rule* rule = rule_at(at)) candidates.push(PackPair(rule->rank, at));
  };
  for (uint32_t at = 0; at < size; ++at) offer(at);
  while (!candidates.empty()) {
    const uint32_t rank = candidates.top() >> 32;
    const auto at = static_cast<uint32_t>(candidates.top());
    candidates.pop();
    const Rule* rule = rule_at(at);
    if (rule == nullptr || rule->rank != rank) continue;  // Another merge took one of the two.
    const uint32_t right = other_end[at] + 1;
    const uint32_t last = other_end[right];
    symbols[at] = rule->merged;
    symbols[right] = kMergedAway;
    other_end[at] = last;
    other_end[last] = at;
    offer(at);
    if (at > 0) offer(other_end[at - 1]);
  }
  ids.erase(std::remove(ids.begin() + first, ids.end(), kMergedAway), ids.end());
}

}  // namespace reprise
