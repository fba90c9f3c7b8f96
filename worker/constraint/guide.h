#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/constraint/lazy.h"
#include "worker/constraint/matcher.h"
#include "worker/constraint/thinking.h"

namespace reprise {

// Makes the masks of one reply. Each is a function of the constraint and of the reply so far, so a
// reply gets the same masks wherever and however often it is resumed. So is its failure as too
// ambiguous.
//
// For one thread at a time. While it is busy, that is the thread of WorkAhead, and others may call
// busy() alone.
class Guide {
 public:
  struct Parts {
    int vocabulary_size = 0;
    std::shared_ptr<Lazy<Vocabulary>> vocabulary;    // Null if nothing needs the tokens' bytes.
    std::shared_ptr<Lazy<CompiledGrammar>> grammar;  // May be null.
    bool grammar_is_small = false;                   // So that Fill may compile it.
    int min_tokens = 0;
    std::optional<ThinkingBudget> thinking;
    std::vector<TokenId> stop_ids;
  };

  Guide(Parts parts, std::vector<TokenId> reply);

  void Append(TokenId token) { reply_.push_back(token); }
  // False if every token is allowed after each reply of `least` to `most` tokens.
  bool MayRestrict(int least, int most) const;

  // Writes a mask for the next token and for the one after each draft, as far as it gets with a
  // small, fixed amount of work, and returns how many it wrote. The rest allow every token. With
  // none, either the request has failed, or it needs WorkAhead. Its effort, as Matcher counts it,
  // is taken from `allowance`, and it begins no mask of a grammar once that is gone.
  int Fill(std::span<const TokenId> drafts, std::span<uint32_t> masks,
           std::atomic<int64_t>& allowance);
  // Does a much larger amount of work toward the next mask. Call set_busy first.
  void WorkAhead();

  // For a reply that is known to go on with `tokens`. In place of Append and Fill, WorkAhead then
  // makes the mask of each, up to the first token that its mask forbids, and keeps a bounded
  // number.
  void Foresee(std::span<const TokenId> tokens) {
    upcoming_.assign(tokens.rbegin(), tokens.rend());
  }
  bool can_foresee_more() const;
  int foreseen() const;
  // Removes the first `count` of those masks, and returns them one after another.
  std::vector<uint32_t> TakeForeseen(int count);

  void set_busy() { busy_ = true; }
  bool busy() const { return busy_; }
  const Status& status() const { return status_; }

 private:
  struct Place {
    int length = 0;
    Matcher::State state = kEmptyTerm;
    Thinking thinking;
  };

  bool Prepare(bool may_wait);
  // How many steps may be spent with what the matcher remembers.
  int64_t StepsLeft() const;
  // These return false if the budget ran out, or the grammar does not allow a token.
  bool CatchUp(grammar::Budget& budget);
  bool TakeNext(grammar::Budget& budget);
  bool Advance(Place& place, TokenId token, grammar::Budget& budget);
  bool MustClose(const Place& place, grammar::Budget& budget);
  // Fails if no token can follow.
  Status FillOne(const Place& place, std::span<uint32_t> mask, grammar::Budget& budget);
  void MakeReadyMask(grammar::Budget& budget);
  // Takes the next token, or else makes the next mask, with nothing remembered.
  void WorkAfresh();
  // Returns whether the next mask is ready, and took little work.
  bool WorkOnNextMask();
  // If the next mask is ready, keeps it and moves on to the next token of those foreseen.
  void KeepForeseen();

  const Parts parts_;
  const Vocabulary* vocabulary_ = nullptr;
  std::optional<Matcher> matcher_;
  std::vector<TokenId> reply_;
  Place place_;                       // It may lag behind the reply.
  std::vector<uint32_t> ready_mask_;  // From WorkAhead, for after `ready_length_` tokens.
  int ready_length_ = -1;
  std::vector<TokenId> upcoming_;  // Last first.
  std::vector<uint32_t> foreseen_;
  Status status_;
  std::atomic<bool> busy_ = false;
};

}  // namespace reprise
