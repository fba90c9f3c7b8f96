// Drafters for checks. They know the answer, so drafts are both kept and rejected on any weights.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "worker/draft/drafter.h"

namespace reprise {

// The hashes of the logits of every draft that a draft head has made.
class DraftLog {
 public:
  explicit DraftLog(const DraftHeadTraits& head = {}) : head_(head) {}

  const DraftHeadTraits& head() const { return head_; }

  // `depth` counts the drafts before this one, from the first `length` tokens of a text. In a block
  // they also depend on their `room`.
  void Note(int text, int length, int depth, uint64_t logits_hash, int room = 0);

  // How many drafts have been made again.
  int repeats() const { return repeats_; }
  // DATA_LOSS if one of those came from other logits than the first time.
  const Status& status() const { return status_; }

 private:
  DraftHeadTraits head_;
  std::map<std::tuple<int, int, int, int>, uint64_t> hashes_;
  int repeats_ = 0;
  Status status_;
};

// Each sequence must be the start of one of `texts`. Its guesses follow that text, but for every
// fifth token. With a `log`, which outlives the drafter, it first lets the draft head draft, and
// notes the results there.
DrafterFactory ErringDrafters(std::vector<std::vector<TokenId>> texts, int vocabulary,
                              DraftLog* log = nullptr);

}  // namespace reprise
