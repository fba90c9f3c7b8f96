#pragma once

#include "worker/draft/drafter.h"

namespace reprise {

// Lets a drafter's guesses for one sequence into a step only as far as they have lately been right.
// Guesses are scored whether or not they are run, so a drafter that never hits soon costs no rows.
class DraftPacer {
 public:
  // `least_chance` is that of being kept, at which a draft is worth a row.
  DraftPacer(const Drafter& drafter, float least_chance);

  // How many drafts, up to `most`, are each likely enough to be kept.
  int Worthwhile(int most) const;
  // Whether to ask for a guess: to run it, or to see if guesses have become better.
  bool WantsGuess() const;

  // The guess is at the tokens that NoteToken will be given next.
  void NoteGuess(const Guess& guess);
  void NoteToken(TokenId token);

 private:
  struct Temper {
    float first_hit_rate;
    float new_hit_weight;
    int tokens_between_probes;  // While no draft is worthwhile.
  };
  // Text repeats itself in bursts, and looking costs nothing.
  static constexpr Temper kOnHost = {0.25F, 0.25F, 0};
  // A trained layer is right at a steadier rate, and each guess takes a step of its own.
  static constexpr Temper kOnDevice = {0.7F, 0.125F, 8};

  Temper temper_;
  float least_chance_;
  float hit_rate_;  // A moving average over guessed tokens.
  Guess unscored_;  // What is left of the latest guess, in reverse.
  int tokens_since_guess_ = 0;
};

}  // namespace reprise
