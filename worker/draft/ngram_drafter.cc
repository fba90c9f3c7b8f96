#include "worker/draft/ngram_drafter.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "kernels/numerics/portable.h"

namespace reprise {
namespace {

constexpr std::array<size_t, 2> kNgramLengths = {4, 2};  // The more telling match first.
constexpr size_t kLeastSlotsPerToken = 4;

class NgramDrafter final : public Drafter {
 public:
  StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) override {
    std::vector<Guess> guesses(requests.size());
    std::ranges::transform(requests, guesses.begin(), [this](const DraftRequest& request) {
      return indexes_[request.sequence].Continue(request.tokens, request.count);
    });
    return guesses;
  }

  void Forget(uint64_t sequence) override { indexes_.erase(sequence); }

 private:
  absl::flat_hash_map<uint64_t, NgramIndex> indexes_;
};

}  // namespace

int32_t& NgramIndex::SlotOf(std::span<const TokenId> ngram) {
  uint64_t hash = ngram.size();
  for (const TokenId token : ngram) hash = Mix64(hash + token);
  return ends_[hash & (ends_.size() - 1)];
}

void NgramIndex::Index(std::span<const TokenId> tokens) {
  if (ends_.size() < kLeastSlotsPerToken * tokens.size()) {
    ends_.assign(std::bit_ceil(2 * kLeastSlotsPerToken * tokens.size()), 0);
    indexed_ = 0;
  }
  for (; indexed_ < tokens.size(); ++indexed_) {
    for (const size_t length : kNgramLengths) {
      if (length <= indexed_) SlotOf(tokens.first(indexed_).last(length)) = indexed_;
    }
  }
}

Guess NgramIndex::Continue(std::span<const TokenId> tokens, int count) {
  Index(tokens);
  for (const size_t length : kNgramLengths) {
    if (length > tokens.size()) continue;
    const std::span<const TokenId> ngram = tokens.last(length);
    const size_t end = SlotOf(ngram);
    if (end < length || !std::ranges::equal(tokens.first(end).last(length), ngram)) continue;
    // A guess that runs off the end of the text goes round again, as a loop would.
    const std::span<const TokenId> sequel = tokens.subspan(end);
    Guess guess(count);
    for (size_t i = 0; i < guess.size(); ++i) guess[i] = sequel[i % sequel.size()];
    return guess;
  }
  return {};
}

std::unique_ptr<Drafter> MakeNgramDrafter(Runner&) { return std::make_unique<NgramDrafter>(); }

}  // namespace reprise
