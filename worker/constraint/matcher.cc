#include "worker/constraint/matcher.h"

#include <algorithm>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

constexpr size_t kSpareBytes = 4 << 20;
constexpr size_t kMaxStateTerms = 1 << 18;  // About 16 MiB.
constexpr int kVisitsForStep = 6;
constexpr size_t kMasksKept = 32;

}  // namespace

Matcher::Matcher(const CompiledGrammar& grammar, const Vocabulary& vocabulary)
    : grammar_(grammar), vocabulary_(vocabulary), derivatives_(grammar), tidy_at_(kSpareBytes) {
  for (int byte = 0; byte < 256; ++byte) byte_of_class_[grammar.class_of[byte]] = byte;
  ForgetMoves();
}

void Matcher::ForgetMoves() {
  moves_ = std::vector<int32_t>(grammar_.classes + 1, kDeadRow);
  rows_ = {{kDeadTerm, kDeadRow}};
  masks_.clear();
}

Matcher::State Matcher::Derive(State state, Symbol symbol, grammar::Budget& budget) {
  if (symbol < SymbolOf(0)) symbol = byte_of_class_[grammar_.class_of[symbol]];
  const int64_t before = budget.left();
  state = derivatives_.Derive(state, symbol, budget);
  steps_ += std::max<int64_t>(before - std::max<int64_t>(budget.left(), 0), 0);
  return state;
}

Matcher::State Matcher::After(State state, TokenId token, grammar::Budget& budget) {
  const auto& [bytes, special] = vocabulary_[token];
  if (special || bytes.empty()) return Derive(state, SymbolOf(token), budget);
  for (const char byte : bytes) state = Derive(state, static_cast<uint8_t>(byte), budget);
  return state;
}

Matcher::Row Matcher::RowOf(State state, grammar::Budget& budget) {
  const auto [place, fresh] = rows_.try_emplace(state, moves_.size());
  if (fresh) {
    budget.Spend(grammar_.classes / 8);
    steps_ += grammar_.classes / 8;
    moves_.resize(moves_.size() + grammar_.classes, kUnknown);
    moves_.push_back(state);
  }
  return place->second;
}

Matcher::Row Matcher::FindMove(Row row, uint8_t byte, grammar::Budget& budget) {
  const State next = Derive(moves_[row + grammar_.classes], byte, budget);
  if (budget.exhausted()) return kDeadRow;
  const Row target = next == kDeadTerm ? kDeadRow : RowOf(next, budget);
  return moves_[row + grammar_.class_of[byte]] = target;
}

void Matcher::Walk(std::span<const TrieNode> trie, Row start, int known, uint32_t* mask,
                   grammar::Budget& budget) {
  std::vector<Row> path(vocabulary_.longest_token() + 1, start);  // The row before each byte.
  Row* const rows = path.data();
  const uint8_t* const class_of = grammar_.class_of.data();
  const int32_t* moves = moves_.data();
  const TrieNode* const first = trie.data();
  int64_t visits = 0;
  for (const TrieNode *node = first, *end = first + trie.size(); node != end; ++visits) {
    Row next = node->longest <= known ? kDeadRow : moves[rows[node->depth] + class_of[node->byte]];
    if (next == kUnknown) {
      next = FindMove(rows[node->depth], node->byte, budget);
      if (budget.exhausted()) break;
      moves = moves_.data();
    }
    if (next == kDeadRow) {
      node = first + node->end;
      continue;
    }
    if (node->token >= 0) Allow(mask, node->token);
    rows[node->depth + 1] = next;
    ++node;
  }
  visits_ += visits;
}

void Matcher::Fill(State state, std::span<uint32_t> mask, grammar::Budget& budget) {
  if (const auto known = masks_.find(state); known != masks_.end()) {
    std::ranges::copy(known->second, mask.begin());
    return;
  }
  const Row row = RowOf(state, budget);
  const int run = derivatives_[state].plain_run;
  std::ranges::copy(vocabulary_.PlainMask(run), mask.begin());
  Walk(vocabulary_.plain_trie(), row, run, mask.data(), budget);
  Walk(vocabulary_.other_trie(), row, run, mask.data(), budget);
  for (const TokenId token : grammar_.special_tokens) {
    if (After(state, token, budget) != kDeadTerm) Allow(mask.data(), token);
  }
  if (budget.exhausted()) return;
  if (masks_.size() == kMasksKept) masks_.clear();
  masks_.try_emplace(state, mask.begin(), mask.end());
}

// About what the tables take, with their spare room.
size_t Matcher::Bytes() const {
  return 64 * derivatives_.terms() + 28 * derivatives_.results() + 6 * moves_.size();
}

Matcher::State Matcher::Tidy(State state, grammar::Budget& budget) {
  if (Bytes() < tidy_at_ || !budget.Spend(derivatives_.terms() / 4)) return state;
  return Forget(state);
}

Matcher::State Matcher::Forget(State state) {
  steps_forgotten_ = steps_;
  state = derivatives_.Compact(state);
  ForgetMoves();
  tidy_at_ = 2 * Bytes() + kSpareBytes;
  return state;
}

bool Matcher::IsTooLarge() const { return derivatives_.terms() > kMaxStateTerms; }

int64_t Matcher::effort() const { return visits_ + kVisitsForStep * steps_; }

}  // namespace reprise
