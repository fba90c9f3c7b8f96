#include "worker/verify/probe_drafters.h"

#include <algorithm>
#include <utility>

#include "worker/draft/head_drafter.h"

namespace reprise {
namespace {

class ErringDrafter final : public Drafter {
 public:
  ErringDrafter(Runner& runner, std::vector<std::vector<TokenId>> texts, int vocabulary,
                DraftLog* log)
      : runner_(runner), texts_(std::move(texts)), vocabulary_(vocabulary), log_(log) {}

  bool runs_on_device() const override { return log_ != nullptr; }

  StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) override {
    if (log_ != nullptr) RETURN_IF_ERROR(LogHeadDrafts(requests));
    std::vector<Guess> guesses;
    for (const DraftRequest& request : requests) {
      const std::vector<TokenId>& text = texts_[TextOf(request)];
      const size_t end = std::min(text.size(), request.tokens.size() + request.count);
      Guess& guess = guesses.emplace_back();
      for (size_t i = request.tokens.size(); i < end; ++i) {
        guess.push_back((text[i] + (i % 5 == 0 ? 1 : 0)) % vocabulary_);
      }
    }
    return guesses;
  }

 private:
  // The one that agrees longest, for a faulty run may stray from its text.
  int TextOf(const DraftRequest& request) const {
    const auto agreement = [&](const std::vector<TokenId>& text) {
      return std::ranges::mismatch(text, request.tokens).in1 - text.begin();
    };
    return static_cast<int>(std::ranges::max_element(texts_, {}, agreement) - texts_.begin());
  }

  Status LogHeadDrafts(std::span<const DraftRequest> requests) {
    ASSIGN_OR_RETURN(const auto picks, PickWithHead(runner_, log_->head(), requests));
    for (size_t i = 0; i < requests.size(); ++i) {
      for (int depth = 0; const Pick& pick : picks[i]) {
        log_->Note(TextOf(requests[i]), std::ssize(requests[i].tokens), depth++, pick.logits_hash,
                   requests[i].room);
      }
    }
    return OkStatus();
  }

  Runner& runner_;
  const std::vector<std::vector<TokenId>> texts_;
  const int vocabulary_;
  DraftLog* const log_;
};

}  // namespace

void DraftLog::Note(int text, int length, int depth, uint64_t logits_hash, int room) {
  const auto [entry, is_new] =
      hashes_.emplace(std::tuple(text, length, depth, head_.block ? room : 0), logits_hash);
  if (is_new) return;
  ++repeats_;
  if (entry->second == logits_hash) return;
  status_.Update(DataLoss("the logits of draft {} after {} tokens differ", depth + 1, length));
}

DrafterFactory ErringDrafters(std::vector<std::vector<TokenId>> texts, int vocabulary,
                              DraftLog* log) {
  return [texts = std::move(texts), vocabulary, log](Runner& runner) {
    return std::make_unique<ErringDrafter>(runner, texts, vocabulary, log);
  };
}

}  // namespace reprise
