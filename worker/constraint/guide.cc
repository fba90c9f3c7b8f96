#include "worker/constraint/guide.h"

#include <algorithm>
#include <utility>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

// A step is about one lookup in a hash table.
constexpr int64_t kStepsInLine = 30'000;
constexpr int64_t kStepsAhead = 2'000'000;

}  // namespace

Guide::Guide(Parts parts, std::vector<TokenId> reply)
    : parts_(std::move(parts)),
      reply_(std::move(reply)),
      place_{.thinking = Thinking(parts_.thinking ? &*parts_.thinking : nullptr)} {}

bool Guide::MayRestrict(int least, int most) const {
  return parts_.grammar != nullptr || least < parts_.min_tokens ||
         (!place_.thinking.over() && most >= parts_.thinking->tokens);
}

bool Guide::Prepare(bool may_wait) {
  if (!status_.ok()) return false;
  if (parts_.vocabulary == nullptr || matcher_) return true;
  if (!may_wait && !parts_.vocabulary->ready()) return false;
  const StatusOr<Vocabulary>& vocabulary = parts_.vocabulary->Get();
  if (!vocabulary.ok()) {
    status_ = InvalidArgument("a constraint needs the model's tokenizer: {}",
                              MessageOf(vocabulary.status()));
    return false;
  }
  vocabulary_ = &*vocabulary;
  if (parts_.grammar == nullptr) return true;
  if (!may_wait && !parts_.grammar_is_small && !parts_.grammar->ready()) return false;
  const StatusOr<CompiledGrammar>& grammar = parts_.grammar->Get();
  status_ = grammar.status();
  if (grammar.ok()) place_.state = matcher_.emplace(*grammar, *vocabulary_).start();
  return grammar.ok();
}

bool Guide::MustClose(const Place& place, grammar::Budget& budget) {
  if (!place.thinking.spent()) return false;
  if (!matcher_ || place.thinking.closed() > 0) return true;
  Matcher::State state = place.state;
  for (const TokenId token : parts_.thinking->closing)
    state = matcher_->After(state, token, budget);
  return state != kDeadTerm;
}

bool Guide::Advance(Place& place, TokenId token, grammar::Budget& budget) {
  const bool closes = MustClose(place, budget);
  const Matcher::State state = matcher_ ? matcher_->After(place.state, token, budget) : place.state;
  if (!budget.Spend(1) || state == kDeadTerm) return false;
  if (closes) {
    place.thinking.NoteClosing();
  } else if (!place.thinking.over()) {
    place.thinking.Note((*vocabulary_)[token].bytes);
  }
  place.state = state;
  ++place.length;
  return true;
}

bool Guide::CatchUp(grammar::Budget& budget) {
  while (place_.length < std::ssize(reply_)) {
    if (matcher_) place_.state = matcher_->Tidy(place_.state, budget);
    if (Advance(place_, reply_[place_.length], budget)) continue;
    if (!budget.exhausted()) {
      status_ = InvalidArgument("generated[{}] is a token that the grammar does not allow there",
                                place_.length);
    }
    return false;
  }
  return true;
}

Status Guide::FillOne(const Place& place, std::span<uint32_t> mask, grammar::Budget& budget) {
  if (MustClose(place, budget)) {
    std::ranges::fill(mask, 0);
    Allow(mask.data(), parts_.thinking->closing[place.thinking.closed()]);
    return OkStatus();
  }
  if (matcher_) matcher_->Fill(place.state, mask, budget);
  if (budget.exhausted()) return OkStatus();
  for (const TokenId stop : parts_.stop_ids) Forbid(mask.data(), stop);
  const bool may_stop = !matcher_ || matcher_->IsComplete(place.state);
  if (!may_stop || place.length < parts_.min_tokens) {
    if (AllowsAny(mask, parts_.vocabulary_size)) return OkStatus();
  }
  if (!may_stop) {
    return InvalidArgument(
        "after {} tokens, the constraint needs text that the model has no token "
        "for, or only a stop id",
        place.length);
  }
  for (const TokenId stop : parts_.stop_ids) Allow(mask.data(), stop);
  return OkStatus();
}

int Guide::Fill(std::span<const TokenId> drafts, std::span<uint32_t> masks) {
  const int words = MaskWords(parts_.vocabulary_size);
  if (parts_.grammar == nullptr) std::ranges::fill(masks, kAllAllowed);
  grammar::Budget budget(kStepsInLine);
  int made = 0;
  if (Prepare(/*may_wait=*/false) && CatchUp(budget)) {
    for (Place place = place_;;) {
      const std::span<uint32_t> mask = masks.subspan(made * words, words);
      const Status status = FillOne(place, mask, budget);
      if (made == 0) status_ = status;  // A later one may never be reached.
      if (!status.ok() || budget.exhausted()) break;
      if (++made > std::ssize(drafts)) break;
      const TokenId draft = drafts[made - 1];
      if (!IsAllowed(mask.data(), draft) || !Advance(place, draft, budget)) break;
    }
  }
  std::ranges::fill(masks.subspan(made * words), kAllAllowed);
  return made;
}

void Guide::WorkAhead() {
  grammar::Budget budget(kStepsAhead);
  const int length = place_.length;
  if (Prepare(/*may_wait=*/true) && CatchUp(budget)) {
    std::vector<uint32_t> mask(MaskWords(parts_.vocabulary_size), kAllAllowed);
    status_ = FillOne(place_, mask, budget);
  }
  if (budget.exhausted() && place_.length == length) {
    status_ = InvalidArgument(
        "the constraint is too ambiguous: after {} tokens, the next takes more than {} steps or "
        "too much memory",
        length, kStepsAhead);
  }
  busy_ = false;
}

}  // namespace reprise
