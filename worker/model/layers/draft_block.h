#pragma once

#include "common/base/token.h"

namespace reprise {

// Of a draft head that makes all of a sequence's guesses in one step. The step has a row for the
// sequence's last token, and then rows of placeholders.
struct DraftBlock {
  TokenId placeholder = 0;
  // Whether a row guesses the token after its own, as a model does, and not its own.
  bool guesses_next = false;

  int RowsFor(int guesses) const { return guesses_next ? guesses : guesses + 1; }
};

}  // namespace reprise
