#include "worker/constraint/guide.h"

#include <algorithm>
#include <utility>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

// A step is about one lookup in a hash table.
constexpr int64_t kStepsInLine = 30'000;
constexpr int64_t kStepsAfresh = 2'000'000;
// Only work done afresh can end a reply. All that a matcher remembers has cost it well under that
// limit, so what succeeds with its memory would have succeeded without.
constexpr int64_t kStepsRemembered = kStepsAfresh / 2;

constexpr int kMostForeseen = 128;
constexpr int kForeseenInATurn = 64;  // Then other tenants' guides may have the thread.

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

int64_t Guide::StepsLeft() const {
  return kStepsRemembered - (matcher_ ? matcher_->steps_remembered() : 0);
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
  if (matcher_ && matcher_->IsTooLarge()) budget.Exhaust();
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

bool Guide::TakeNext(grammar::Budget& budget) {
  if (Advance(place_, reply_[place_.length], budget)) return true;
  if (!budget.exhausted()) {
    status_ = InvalidArgument("generated[{}] is a token that the grammar does not allow there",
                              place_.length);
  }
  return false;
}

bool Guide::CatchUp(grammar::Budget& budget) {
  while (place_.length < std::ssize(reply_)) {
    if (matcher_) place_.state = matcher_->Tidy(place_.state, budget);
    if (!TakeNext(budget)) return false;
  }
  return true;
}

Status Guide::FillOne(const Place& place, std::span<uint32_t> mask, grammar::Budget& budget) {
  if (place.length == ready_length_) {
    std::ranges::copy(ready_mask_, mask.begin());
    return OkStatus();
  }
  if (matcher_ && matcher_->IsTooLarge()) budget.Exhaust();
  if (MustClose(place, budget)) {
    std::ranges::fill(mask, 0);
    Allow(mask.data(), parts_.thinking->closing[place.thinking.closed()]);
    return OkStatus();
  }
  if (matcher_ && !budget.exhausted()) matcher_->Fill(place.state, mask, budget);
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

int Guide::Fill(std::span<const TokenId> drafts, std::span<uint32_t> masks,
                std::atomic<int64_t>& allowance) {
  const int words = MaskWords(parts_.vocabulary_size);
  if (parts_.grammar == nullptr) std::ranges::fill(masks, kAllAllowed);
  grammar::Budget budget(std::clamp<int64_t>(StepsLeft(), 0, kStepsInLine));
  int64_t charged = matcher_ ? matcher_->effort() : 0;
  const auto charge = [&] {  // Returns whether any of the allowance is left.
    if (parts_.grammar == nullptr) return true;
    const int64_t effort = matcher_ ? matcher_->effort() : 0;
    return (allowance -= effort - std::exchange(charged, effort)) > 0;
  };
  int made = 0;
  if ((charge() || ready_length_ == std::ssize(reply_)) && Prepare(/*may_wait=*/false) &&
      CatchUp(budget)) {
    for (Place place = place_;;) {
      const std::span<uint32_t> mask = masks.subspan(made * words, words);
      const Status status = FillOne(place, mask, budget);
      if (made == 0) status_ = status;  // A later one may never be reached.
      if (!status.ok() || budget.exhausted()) break;
      if (++made > std::ssize(drafts) || !charge()) break;
      const TokenId draft = drafts[made - 1];
      if (!IsAllowed(mask.data(), draft) || !Advance(place, draft, budget)) break;
    }
  }
  charge();
  std::ranges::fill(masks.subspan(made * words), kAllAllowed);
  return made;
}

void Guide::MakeReadyMask(grammar::Budget& budget) {
  ready_length_ = -1;
  ready_mask_.assign(MaskWords(parts_.vocabulary_size), kAllAllowed);
  const Status status = FillOne(place_, ready_mask_, budget);
  if (budget.exhausted()) return;
  status_ = status;
  ready_length_ = place_.length;
}

void Guide::WorkAfresh() {
  if (!matcher_) return;
  place_.state = matcher_->Forget(place_.state);
  grammar::Budget budget(kStepsAfresh);
  if (place_.length < std::ssize(reply_)) {
    TakeNext(budget);
  } else {
    MakeReadyMask(budget);
  }
  if (!budget.exhausted()) return;
  status_ = InvalidArgument(
      "the constraint is too ambiguous: after {} tokens, the next takes more than {} steps or "
      "too much memory",
      place_.length, kStepsAfresh);
}

bool Guide::WorkOnNextMask() {
  if (!Prepare(/*may_wait=*/true)) return false;
  grammar::Budget budget(StepsLeft());
  if (CatchUp(budget)) MakeReadyMask(budget);
  if (budget.exhausted()) WorkAfresh();
  return !budget.exhausted();
}

void Guide::WorkAhead() {
  for (int made = 1;; ++made) {
    const bool was_quick = WorkOnNextMask();
    KeepForeseen();
    if (!was_quick || made == kForeseenInATurn || !can_foresee_more()) break;
  }
  busy_ = false;
}

void Guide::KeepForeseen() {
  if (upcoming_.empty() || !status_.ok() || ready_length_ != std::ssize(reply_)) return;
  foreseen_.insert(foreseen_.end(), ready_mask_.begin(), ready_mask_.end());
  reply_.push_back(upcoming_.back());
  upcoming_.pop_back();
  if (!IsAllowed(ready_mask_.data(), reply_.back())) upcoming_.clear();
}

bool Guide::can_foresee_more() const {
  return !upcoming_.empty() && status_.ok() && foreseen() < kMostForeseen;
}

int Guide::foreseen() const { return std::ssize(foreseen_) / MaskWords(parts_.vocabulary_size); }

std::vector<uint32_t> Guide::TakeForeseen(int count) {
  const auto end = foreseen_.begin() + int64_t{count} * MaskWords(parts_.vocabulary_size);
  std::vector<uint32_t> masks(foreseen_.begin(), end);
  foreseen_.erase(foreseen_.begin(), end);
  return masks;
}

}  // namespace reprise
