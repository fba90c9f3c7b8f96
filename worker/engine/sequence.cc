#include "worker/engine/sequence.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// A reply takes its next page this many rows early, so that the page's chunk is copied out in time.
constexpr int kRowsToEmptyAPage = 8;

}  // namespace

Sequence::Sequence(Request request, const EngineOptions& options, PagePool& pool, LowerTiers* tiers,
                   const Drafter* drafter)
    : options_(options),
      pool_(pool),
      tiers_(tiers),
      request_(std::move(request)),
      prompt_tokens_(request_.prompt.size()),
      tokens_(std::exchange(request_.prompt, {})),
      max_length_(
          std::min<int64_t>(int64_t{prompt_tokens_} + request_.max_tokens, options.max_context)),
      pages_(pool, {.owner = {TagOf(request_.tenant), request_.weight},
                    .use = {.earlier_turns = request_.earlier_turns},
                    .memory_only = request_.memory_only}) {
  const std::vector<TokenId> generated = std::exchange(request_.generated, {});
  tokens_.insert(tokens_.end(), generated.begin(), generated.end());
  std::ranges::sort(request_.stop_ids);
  if (options.prefix_cache && !request_.bypass_cache) {
    pages_.StartCaching(request_.tenant, request_.cache_salt);
  }
  if (request_.warm_only) {
    const int chunk_tokens = options.grid.chunk_tokens;
    tokens_.resize(pages_.caching() ? prompt_tokens_ / chunk_tokens * chunk_tokens : 0);
    max_length_ = options.max_context;
  } else if (drafter != nullptr) {
    pacer_.emplace(*drafter);
  }
  cached_on_arrival_ = pages_.CachedPrefix(tokens_);
}

int Sequence::rows_wanted() const {
  const int length = tokens_.size() + unseen_picks_;
  return length < max_length_ ? length - launched_ : 0;
}

int Sequence::rows_ready() const {
  return state_ == State::kRunning ? WritableRows(rows_wanted()) : 0;
}

// Of the next `rows`, which its pages cover.
int Sequence::WritableRows(int rows) const {
  if (tiers_ == nullptr) return rows;
  const int chunk_tokens = options_.grid.chunk_tokens;
  int end = launched_;
  while (end < launched_ + rows && !tiers_->IsBusy(pages_.pages()[end / chunk_tokens])) {
    end += chunk_tokens - end % chunk_tokens;
  }
  return std::min(end - launched_, rows);
}

int Sequence::backlog() const {
  if (!holds_pages()) return tokens_.size() - cached_on_arrival_;
  const int unsettled = tokens_.size() - settled_;
  return unsettled > 1 ? unsettled : 0;  // A decoding sequence always lacks one row.
}

int Sequence::canonical_end() const {
  if (!pages_.caching()) return 0;
  return options_.reuse_replies ? settled_ : std::min(settled_, prompt_tokens_);
}

bool Sequence::GainsByWaitingFor(const Sequence& leader) const {
  // A reply's chunks come too slowly to wait for, and a warming request may be held up at length.
  if (leader.request_.warm_only && !request_.warm_only) return false;
  const int shareable = std::min<int>(leader.prompt_tokens_, std::ssize(tokens_) - 1);
  return shareable >= options_.grid.keep_min && pages_.LacksNextChunkOf(leader.pages_, shareable);
}

int Sequence::PagesToAdmit() {
  return pages_.PagesToOpen(pages_.CachedPrefix(tokens_), tokens_.size());
}

bool Sequence::Admit(int spare_pages) {
  const int chunk_tokens = options_.grid.chunk_tokens;
  const int length = tokens_.size();
  const int on_device = pages_.CachedPrefix(tokens_);
  std::vector<Tier> sources;
  if (tiers_ != nullptr && pages_.caching()) {
    // A peer is asked once. After a preemption its hint is stale.
    const int peer_tokens = ever_admitted_ ? 0 : std::max(request_.peer.tokens, 0);
    sources =
        tiers_->FindSources(pages_.KeysFrom(on_device), (peer_tokens - on_device) / chunk_tokens);
  }
  const int matched = on_device + chunk_tokens * std::ssize(sources);
  // Warming needs no logits, so even its last token may come from the cache.
  const int offset = request_.warm_only ? matched : options_.grid.ResumeOffset(matched, length);
  const int shared = std::min(offset, on_device);
  if (pages_.PagesToOpen(shared, length) + spare_pages > pool_.available_pages()) return false;

  if (offset > shared) {
    sources.resize((offset - shared) / chunk_tokens);
    restore_ = tiers_->BeginRestore(pages_.KeysFrom(shared), sources, owner(), request_.peer.fetch);
  }
  pages_.Open(shared, length);
  if (restore_) restore_->SetPages(pages_.pages().subspan(shared / chunk_tokens));
  launched_ = settled_ = shared;
  state_ = State::kAdmitted;
  return true;
}

void Sequence::Resume(Report& report) {
  if (state_ != State::kAdmitted || (restore_ && !restore_->done())) return;
  const int device_tokens = settled_;
  if (restore_) {
    launched_ = settled_ += restore_->restored() * options_.grid.chunk_tokens;
    pages_.Publish(tokens().first(settled_));
  }
  if (!std::exchange(ever_admitted_, true)) ReportAdmission(device_tokens, report);
  restore_.reset();
  state_ = State::kRunning;
  if (settled_ == std::ssize(tokens_)) End(OkStatus());
}

void Sequence::ReportAdmission(int device_tokens, Report& report) const {
  const int cached = std::min(settled_, prompt_tokens_);
  report.updates.push_back({.id = request_.id, .cached_tokens = cached});
  if (request_.warm_only) return;
  report.counters.prompt_tokens += prompt_tokens_;
  const int chunk_tokens = options_.grid.chunk_tokens;
  for (int start = 0; start < cached; start += chunk_tokens) {
    const Tier source = start < device_tokens
                            ? Tier::kDevice
                            : restore_->SourceOf((start - device_tokens) / chunk_tokens);
    report.counters.cached_tokens[static_cast<int>(source)] +=
        std::min(chunk_tokens, cached - start);
  }
}

void Sequence::StopCaching() {
  pages_.StopCaching();
  restore_.reset();  // Or it might fetch chunks after their purge.
}

void Sequence::Preempt() {
  REPRISE_CHECK(launched_ == settled_);
  restore_.reset();
  pages_.Close();
  state_ = State::kWaiting;
  launched_ = settled_ = 0;
}

int Sequence::rows_to_cover() const {
  return std::min(launched_ + (tiers_ != nullptr ? kRowsToEmptyAPage : 1), max_length_);
}

bool Sequence::ReserveNextRow() {
  pages_.Cover(rows_to_cover());
  return pages_.Cover(launched_ + 1);
}

void Sequence::PlanPrefill(int rows, Step& step) { Plan(rows, {}, step); }

bool Sequence::WantsGuess(int most_drafts) const {
  return pacer_ && std::min(most_drafts, drafts_to_limit()) > 0 && pacer_->WantsGuess();
}

// Returns how many drafts are worthwhile and have room.
int Sequence::MakeRoomForDrafts(int most_drafts) {
  const int rows = 1 + pacer_->Worthwhile(std::min(most_drafts, drafts_to_limit()));
  return pages_.Cover(launched_ + rows) ? WritableRows(rows) - 1 : 0;
}

DraftRequest Sequence::RequestGuess(int most_drafts) {
  const int drafts = MakeRoomForDrafts(most_drafts);
  return {.sequence = request_.id,
          .tokens = tokens_,
          .count = std::max(unseen_picks_ + drafts, 1),
          .pages = pages_.Covering(launched_ + 1 + drafts),
          .reply_start = prompt_tokens_,
          .sampling = request_.sampling,
          .biases = request_.biases};
}

void Sequence::PlanDecode(int most_drafts, const Guess* guess, Step& step) {
  std::vector<TokenId> drafts;
  if (guess != nullptr) {
    pacer_->NoteGuess(*guess);
    // It begins with the tokens that steps in flight are picking.
    const int end = std::min<int>(guess->size(), unseen_picks_ + MakeRoomForDrafts(most_drafts));
    drafts.assign(guess->begin() + std::min(unseen_picks_, end), guess->begin() + end);
  }
  Plan(1, std::move(drafts), step);
}

void Sequence::Plan(int rows, std::vector<TokenId> drafts, Step& step) {
  StepPlan& plan = step.plan;
  const bool picks = rows == rows_wanted() && !request_.warm_only;
  const int draft_rows = drafts.size();
  const StepEntry& entry = step.entries.emplace_back(StepEntry{
      .id = request_.id,
      .first_position = launched_,
      .rows = rows + draft_rows,
      .first_output = static_cast<int>(plan.outputs.size()),
      .outputs = picks ? 1 + draft_rows : 0,
      .decodes = decoding(),
      .drafts = std::move(drafts),
  });

  if (unseen_picks_ > 0) {
    plan.tokens.push_back(PreviousPick(last_output_));
  } else {
    plan.tokens.insert(plan.tokens.end(), &tokens_[launched_], tokens_.data() + launched_ + rows);
  }
  plan.tokens.insert(plan.tokens.end(), entry.drafts.begin(), entry.drafts.end());
  launched_ += entry.rows;

  for (int position = launched_ - entry.outputs; position < launched_; ++position) {
    plan.outputs.push_back({.sequence = static_cast<int32_t>(plan.sequences.size()),
                            .position = position,
                            .reply_start = prompt_tokens_,
                            .first_bias = static_cast<int32_t>(plan.biases.size()),
                            .bias_count = static_cast<int32_t>(request_.biases.size()),
                            .top_logprobs = request_.top_logprobs,
                            .sampling = request_.sampling});
  }
  if (picks) {
    plan.biases.insert(plan.biases.end(), request_.biases.begin(), request_.biases.end());
    ++unseen_picks_;
    last_output_ = entry.first_output;
  }

  plan.sequences.push_back({.first_position = entry.first_position,
                            .rows = entry.rows,
                            .first_page = static_cast<int32_t>(plan.pages.size())});
  const std::span<const int32_t> table = pages_.Covering(launched_);
  plan.pages.insert(plan.pages.end(), table.begin(), table.end());
}

void Sequence::Settle(const StepEntry& entry, std::span<const Pick> picks, Report& report) {
  settled_ = entry.first_position + entry.rows - entry.drafts.size();
  size_t kept = 0;
  if (entry.outputs > 0) {
    --unseen_picks_;
    Update& update = report.updates.emplace_back(Update{.id = request_.id});
    for (const Pick& pick : picks.subspan(entry.first_output, entry.outputs)) {
      Append(pick);
      if (pick.finite) update.picks.push_back(pick);
      if (ending_ || kept == entry.drafts.size() || entry.drafts[kept] != pick.token) break;
      ++kept;
      ++settled_;
    }
    if (!entry.drafts.empty()) launched_ = settled_;  // Rejected drafts' rows are written again.
  }
  pages_.Publish(std::span(tokens_).first(canonical_end()));
  if (request_.warm_only && settled_ == std::ssize(tokens_)) End(OkStatus());
  report.counters.drafted_tokens += entry.drafts.size();
  report.counters.accepted_tokens += kept;
}

void Sequence::Append(const Pick& pick) {
  if (!pick.finite) {
    End(Internal("the model's logits at position {} are not finite", tokens_.size() - 1));
    return;
  }
  tokens_.push_back(pick.token);
  if (pacer_) pacer_->NoteToken(pick.token);
  const bool stopped = std::ranges::binary_search(request_.stop_ids, pick.token);
  if (stopped || std::ssize(tokens_) == max_length_) End(OkStatus(), stopped);
}

void Sequence::End(Status status, bool stopped) {
  ending_ = Ending{.status = std::move(status),
                   .stopped = stopped,
                   .rows = settled_,
                   .canonical_end = canonical_end()};
}

}  // namespace reprise
