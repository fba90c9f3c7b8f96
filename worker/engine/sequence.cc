#include "worker/engine/sequence.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// Requests that score several continuations of one prompt part ways where the scores begin.
int SharedLength(const Request& request, int prompt_length) {
  return request.score_from > 1 ? request.score_from : prompt_length;
}

}  // namespace

Sequence::Sequence(Request request, std::shared_ptr<Guide> guide, const EngineOptions& options,
                   PagePool& pool, LowerTiers* tiers, const Drafter* drafter)
    : options_(options),
      request_(std::move(request)),
      only_prefills_(request_.only_prefills()),
      drafts_on_device_(drafter != nullptr && drafter->runs_on_device()),
      transcript_(request_, options.max_context),
      residence_(request_, SharedLength(request_, transcript_.prompt_length()), options, pool,
                 tiers),
      guide_(std::move(guide)) {
  if (request_.warm_only) {
    const int chunk_tokens = options.grid.chunk_tokens;
    transcript_.KeepForWarming(
        pages().caching() ? transcript_.prompt_length() / chunk_tokens * chunk_tokens : 0,
        options.max_context);
  } else if (drafter != nullptr && !only_prefills_) {
    pacer_.emplace(*drafter, options.least_draft_chance);
  }
  prefill_end_ = transcript_.length();
  const int prompt_length = transcript_.prompt_length();
  if (request_.score_from > 0) given_ = {request_.score_from - 1, prompt_length - 1};
  if (request_.check_from) given_ = {prompt_length + *request_.check_from - 1, --prefill_end_};
  if (given_.size() > 0) residence_.LimitResume(given_.begin);
  cached_on_arrival_ = residence_.CachedPrefix(tokens());
}

int Sequence::rows_wanted() const {
  if (only_prefills_) return prefill_end_ - launched_;
  const int length = transcript_.length() + unseen_picks_;
  return length < transcript_.max_length() ? length - launched_ : 0;
}

int Sequence::rows_ready() const {
  if (request_.adapter != nullptr && adapter_place_ == kNoAdapter) return 0;
  if (state_ != State::kRunning || pick_is_void_ || (guide_ && guide_->busy())) return 0;
  const int rows =
      foresees_masks() ? std::min(rows_wanted(), RowsWithin(guide_->foreseen())) : rows_wanted();
  return residence_.WritableRows(launched_, rows);
}

int Sequence::backlog() const {
  if (!holds_pages()) return transcript_.length() - cached_on_arrival_;
  const int unsettled = transcript_.length() - settled_;
  return unsettled > 1 ? unsettled : 0;  // A decoding sequence always lacks one row.
}

int Sequence::canonical_end() const {
  if (!pages().caching()) return 0;
  return options_.reuse_replies ? settled_ : std::min(settled_, transcript_.prompt_length());
}

bool Sequence::GainsByWaitingFor(const Sequence& leader) const {
  // A reply's chunks come too slowly to wait for, and a warming request may be held up at length.
  if (leader.request_.gives_way() && !request_.gives_way()) return false;
  const int first_output = given_.size() > 0 ? given_.begin : transcript_.length() - 1;
  const int shareable = std::min(leader.transcript_.prompt_length(), first_output);
  return shareable >= options_.grid.keep_min &&
         residence_.GainsByWaitingFor(leader.residence_, shareable);
}

bool Sequence::Admit(int spare_pages) {
  const std::optional<int> on_device = residence_.Open(request_, tokens(), spare_pages);
  if (!on_device) return false;
  launched_ = settled_ = *on_device;
  state_ = State::kAdmitted;
  return true;
}

void Sequence::Resume(Report& report) {
  if (state_ != State::kAdmitted || residence_.restoring()) return;
  const bool first_time = !residence_.ever_resumed();
  const std::optional<std::vector<Tier>> sources = residence_.Resume(tokens());
  if (!sources) {
    Preempt();
    Admit(/*spare_pages=*/0);  // Or it waits its turn again.
    return;
  }
  launched_ = settled_ = std::ssize(*sources) * options_.grid.chunk_tokens;
  if (first_time) ReportAdmission(*sources, report);
  state_ = State::kRunning;
  residence_.PrepareStates(launched_, transcript_.length());
  if (settled_ == transcript_.length()) End(OkStatus());
}

void Sequence::ReportAdmission(std::span<const Tier> sources, Report& report) const {
  const int cached = std::min(settled_, transcript_.prompt_length());
  report.updates.push_back({.id = request_.id, .cached_tokens = cached});
  if (request_.gives_way()) return;
  report.counters.prompt_tokens += transcript_.prompt_length();
  const int chunk_tokens = options_.grid.chunk_tokens;
  for (int start = 0; start < cached; start += chunk_tokens) {
    report.counters.cached_tokens[static_cast<int>(sources[start / chunk_tokens])] +=
        std::min(chunk_tokens, cached - start);
  }
}

// Before it runs, its window pages may have yet to be filled.
void Sequence::PublishEnd() {
  if (state_ == State::kRunning) residence_.PublishEnd(tokens().first(canonical_end()));
}

void Sequence::Preempt() {
  REPRISE_CHECK(launched_ == settled_);
  PublishEnd();
  residence_.Close();
  residence_.LimitResume(given_.size() > 0 ? given_.begin : transcript_.max_length());
  state_ = State::kWaiting;
  launched_ = settled_ = 0;
}

int Sequence::rows_to_cover() const {
  return std::min(launched_ + residence_.rows_of_lead(), transcript_.max_length());
}

int Sequence::FirstChunkNeeded() const {
  const int first = window_pages().first();
  return state_ == State::kRunning ? std::max(first, residence_.FirstChunkNeeded(settled_)) : first;
}

void Sequence::Slide() {
  if (state_ != State::kRunning) return;
  // A reply takes its pages by ReserveNextRow.
  residence_.Slide(settled_, decoding() ? launched_ : transcript_.length());
  residence_.PrepareStates(launched_, transcript_.length());
}

// A prefill has its pages, unless the pool had too few when it last slid.
bool Sequence::WantsPage() const {
  if (decoding()) return !residence_.Covers(rows_to_cover());
  return state_ == State::kRunning && launched_ == settled_ && rows_wanted() > 0 &&
         !residence_.Covers(launched_ + 1);
}

bool Sequence::ReserveNextRow() {
  residence_.Cover(rows_to_cover());
  return residence_.Cover(launched_ + 1);
}

bool Sequence::ForeseeMasks() {
  if (!foresees_masks() || state_ != State::kRunning || guide_->busy()) return false;
  if (!guide_->status().ok() && guide_->foreseen() == 0 && launched_ == settled_) {
    End(guide_->status());
  }
  return guide_->can_foresee_more();
}

int Sequence::PlanPrefill(int rows, int most_masks, Step& step) {
  if (foresees_masks()) rows = std::min(rows, RowsWithin(most_masks));
  Plan(rows, {}, step);
  return rows;
}

GivenRows Sequence::TakeGiven(int rows) {
  GivenRows given = {
      .positions = {given_.begin, std::clamp(launched_ + rows, given_.begin, given_.end)}};
  if (foresees_masks()) given.masks = guide_->TakeForeseen(given.positions.size());
  given_.begin = given.positions.end;
  return given;
}

bool Sequence::WantsGuess(int most_drafts) const {
  return pacer_ && std::min(most_drafts, drafts_to_limit()) > 0 && pacer_->WantsGuess();
}

int Sequence::WorthwhileDrafts(int most_drafts) const {
  return pacer_->Worthwhile(std::min(most_drafts, drafts_to_limit()));
}

// Returns how many of them have room.
int Sequence::MakeRoomForDrafts(int drafts) {
  const int rows = 1 + drafts;
  return residence_.Cover(launched_ + rows) ? residence_.WritableRows(launched_, rows) - 1 : 0;
}

std::optional<DraftRequest> Sequence::RequestGuess(int most_drafts) {
  const int worthwhile = WorthwhileDrafts(most_drafts);
  // On the device even a guess that is only scored needs a slot, and a block is best at full
  // length.
  int room = drafts_on_device_ ? MakeRoomForDrafts(std::min(most_drafts, drafts_to_limit())) : 0;
  if (room == 0) room = MakeRoomForDrafts(worthwhile);
  if (drafts_on_device_ && room == 0) return std::nullopt;
  return DraftRequest{.sequence = request_.id,
                      .tokens = tokens(),
                      .count = std::max(unseen_picks_ + std::min(worthwhile, room), 1),
                      .room = room,
                      .pages = pages().Covering(launched_ + 1 + room),
                      .reply_start = transcript_.prompt_length(),
                      .sampling = request_.sampling,
                      .biases = request_.biases};
}

void Sequence::PlanDecode(int most_drafts, const Guess* guess, Step& step) {
  std::vector<TokenId> drafts;
  if (guess != nullptr) {
    if (!drafts_on_device_) NoteGuess(*guess);
    // It begins with the tokens that steps in flight are picking.
    const int room = MakeRoomForDrafts(WorthwhileDrafts(most_drafts));
    const int end = std::min<int>(guess->size(), unseen_picks_ + room);
    drafts.assign(guess->begin() + std::min(unseen_picks_, end), guess->begin() + end);
  }
  Plan(1, std::move(drafts), step);
}

void Sequence::Plan(int rows, std::vector<TokenId> drafts, Step& step) {
  const bool picks = rows == rows_wanted() && !only_prefills_;
  const int draft_rows = drafts.size();
  const int reply_length = launched_ + rows - transcript_.prompt_length();
  const TokenId unseen = PreviousPick(last_output_);
  const StepEntry& entry = step.Add(
      {.id = request_.id,
       .first_position = launched_,
       .rows = rows + draft_rows,
       .outputs = picks ? 1 + draft_rows : 0,
       .decodes = decoding(),
       .drafts = std::move(drafts),
       .masked = picks && guide_ && guide_->MayRestrict(reply_length, reply_length + draft_rows),
       .given = TakeGiven(rows)},
      {.tokens = unseen_picks_ > 0 ? std::span(&unseen, 1) : tokens().subspan(launched_, rows),
       .pages = pages().Covering(launched_ + rows + draft_rows),
       .windows = window_pages(),
       .reply_start = transcript_.prompt_length(),
       .transcript = tokens()},
      request_);
  step.plan.sequences.back().adapter = adapter_place_;
  residence_.PlanStates(launched_, rows, draft_rows, transcript_.length(), step.plan.states);
  launched_ += entry.rows;
  if (!picks) return;
  ++unseen_picks_;
  last_output_ = entry.first_output;
}

void Sequence::Settle(const StepEntry& entry, std::span<const Pick> picks, Report& report) {
  settled_ = entry.first_position + entry.rows - entry.drafts.size();
  SettleGiven(entry.given, picks, report);
  if (ending_) return;
  size_t kept = 0;
  if (entry.outputs > 0) --unseen_picks_;
  if (std::exchange(pick_is_void_, false)) {
    launched_ = --settled_;
    if (!entry.failure.ok()) End(entry.failure);
    report.counters.late_masks += entry.failure.ok();
  } else if (entry.outputs > 0) {
    const size_t usable = entry.outputs - entry.outputs_without_mask;
    Update& update = report.updates.emplace_back(Update{.id = request_.id});
    for (const Pick& pick : picks.subspan(entry.first_output, usable)) {
      Append(pick);
      if (pick.finite) update.picks.push_back(pick);
      if (ending_ || kept + 1 == usable || entry.drafts[kept] != pick.token) break;
      ++kept;
      ++settled_;
    }
    if (!entry.drafts.empty()) launched_ = settled_;  // Rejected drafts' rows are written again.
  }
  residence_.Publish(tokens().first(canonical_end()));
  if (only_prefills_ && settled_ == prefill_end_) End(OkStatus());
  report.counters.drafted_tokens += entry.drafts.size();
  report.counters.accepted_tokens += kept;
}

void Sequence::SettleGiven(const GivenRows& given, std::span<const Pick> picks, Report& report) {
  if (given.positions.size() == 0) return;
  Update& update = report.updates.emplace_back(Update{.id = request_.id});
  int position = given.positions.begin;
  for (const Pick& pick : picks.subspan(given.first_output, given.positions.size())) {
    if (!pick.finite) return EndAsNotFinite(position);
    update.picks.push_back(pick);
    if (pick.token != tokens()[++position]) return End(OkStatus());
  }
}

void Sequence::EndAsNotFinite(int position) {
  End(Internal("the model's logits at position {} are not finite", position));
}

void Sequence::Append(const Pick& pick) {
  if (!pick.finite) return EndAsNotFinite(transcript_.length() - 1);
  transcript_.Append(pick.token);
  if (guide_) guide_->Append(pick.token);
  if (pacer_) pacer_->NoteToken(pick.token);
  const bool stopped = transcript_.IsStop(pick.token);
  if (stopped || transcript_.length() == transcript_.max_length()) End(OkStatus(), stopped);
}

void Sequence::End(Status status, bool stopped) {
  PublishEnd();
  ending_ = Ending{.status = std::move(status),
                   .stopped = stopped,
                   .rows = settled_,
                   .canonical_end = canonical_end()};
}

}  // namespace reprise
