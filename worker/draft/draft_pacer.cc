#include "worker/draft/draft_pacer.h"

namespace reprise {

DraftPacer::DraftPacer(const Drafter& drafter, float least_chance)
    : temper_(drafter.runs_on_device() ? kOnDevice : kOnHost),
      least_chance_(least_chance),
      hit_rate_(temper_.first_hit_rate) {}

int DraftPacer::Worthwhile(int most) const {
  int drafts = 0;
  float chance = hit_rate_;
  while (drafts < most && chance >= least_chance_) {
    ++drafts;
    chance *= hit_rate_;
  }
  return drafts;
}

bool DraftPacer::WantsGuess() const {
  return Worthwhile(1) > 0 || tokens_since_guess_ >= temper_.tokens_between_probes;
}

void DraftPacer::NoteGuess(const Guess& guess) {
  unscored_.assign(guess.rbegin(), guess.rend());
  tokens_since_guess_ = 0;
}

void DraftPacer::NoteToken(TokenId token) {
  ++tokens_since_guess_;
  if (unscored_.empty()) return;
  const bool hit = unscored_.back() == token;
  hit_rate_ += temper_.new_hit_weight * (static_cast<float>(hit) - hit_rate_);
  // What was guessed after a miss followed another text.
  unscored_.resize(hit ? unscored_.size() - 1 : 0);
}

}  // namespace reprise
