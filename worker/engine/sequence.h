#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/cache/pool/page_table.h"
#include "worker/cache/tiers/lower_tiers.h"
#include "worker/draft/draft_pacer.h"
#include "worker/engine/engine_options.h"
#include "worker/engine/request.h"

namespace reprise {

// One sequence's part in a step, which is needed again when the step's picks arrive.
struct StepEntry {
  RequestId id = 0;
  int first_position = 0;
  int rows = 0;
  int first_output = 0;  // Its outputs are those of its last rows.
  int outputs = 0;
  bool decodes = false;
  std::vector<TokenId> drafts;  // The tokens of its rows after the first.
};

struct Step {
  StepPlan plan;
  std::vector<StepEntry> entries;  // One for each of plan.sequences.
};

// A request's progress: its tokens, its pages, and how far its rows have been launched and settled.
// It waits, is admitted, runs (and may be sent back to wait), and ends.
class Sequence {
 public:
  // `request` is valid. The rest outlive the sequence. `tiers` and `drafter` may be null.
  Sequence(Request request, const EngineOptions& options, PagePool& pool, LowerTiers* tiers,
           const Drafter* drafter);

  const Request& request() const { return request_; }  // Less `prompt` and `generated`.
  std::span<const TokenId> tokens() const { return tokens_; }
  const PageTable& pages() const { return pages_; }
  const Owner& owner() const { return pages_.owner(); }
  bool holds_pages() const { return state_ != State::kWaiting; }
  const std::optional<Ending>& ending() const { return ending_; }

  // The rows whose tokens are known or being picked, and that have yet to be launched.
  int rows_wanted() const;
  // How many of those can be launched now: not while its pages are being emptied or restored.
  int rows_ready() const;
  // Whether it wants just the row of its reply's latest token.
  bool decoding() const { return rows_wanted() == 1 && launched_ >= prompt_tokens_; }
  bool prompt_unsettled() const { return settled_ < prompt_tokens_; }
  // The known tokens whose rows have yet to be computed. While it waits, a forecast.
  int backlog() const;
  // Whether `leader` is about to cache a chunk that this sequence would otherwise compute too.
  bool GainsByWaitingFor(const Sequence& leader) const;

  // About how many available pages Admit would take now.
  int PagesToAdmit();
  // Takes pages for every known token, resuming from the cached prefix, unless that would leave the
  // pool fewer than `spare_pages`. Returns whether it did.
  bool Admit(int spare_pages);
  // Fixes the offset of a sequence that has been admitted, once lower tiers have given what they
  // can. Does nothing at any other time.
  void Resume(Report& report);
  // Gives its pages back and waits again. None of its rows may be in flight.
  void Preempt();
  // Whether ReserveNextRow would take a page.
  bool WantsPage() const { return !pages_.Covers(rows_to_cover()); }
  // Takes the page that its next row needs, if it needs one. False if the pool has none.
  bool ReserveNextRow();

  // These three are for a sequence that decodes in the next step, with up to `most_drafts` drafts.
  bool WantsGuess(int most_drafts) const;
  // Takes pages for the drafts that it would run, if they are to be had.
  DraftRequest RequestGuess(int most_drafts);
  // `guess` answers that request. Null if it wanted none.
  void PlanDecode(int most_drafts, const Guess* guess, Step& step);

  void PlanPrefill(int rows, Step& step);
  // Takes in the picks of a finished step, and caches the chunks that it completed.
  void Settle(const StepEntry& entry, std::span<const Pick> picks, Report& report);

  // The pages are held until the sequence is destroyed.
  void End(Status status, bool stopped = false);
  // Offers the cache nothing more.
  void StopCaching();

 private:
  enum class State { kWaiting, kAdmitted, kRunning };

  int canonical_end() const;
  int rows_to_cover() const;
  int WritableRows(int rows) const;
  // The last row must leave room for its own pick.
  int drafts_to_limit() const { return max_length_ - launched_ - 2; }
  int MakeRoomForDrafts(int most_drafts);
  void ReportAdmission(int device_tokens, Report& report) const;
  void Plan(int rows, std::vector<TokenId> drafts, Step& step);
  void Append(const Pick& pick);

  const EngineOptions& options_;
  const PagePool& pool_;
  LowerTiers* const tiers_;
  Request request_;
  const int prompt_tokens_;
  std::vector<TokenId> tokens_;  // The prompt, then the reply as far as the host has seen it.
  int max_length_;               // Of tokens_.
  PageTable pages_;
  std::shared_ptr<Restore> restore_;
  std::optional<DraftPacer> pacer_;

  int launched_ = 0;      // Rows below this position are written, or will be by a step in flight.
  int settled_ = 0;       // Rows below this position are written, and are rows of tokens_.
  int unseen_picks_ = 0;  // Steps in flight that pick its next token.
  int last_output_ = 0;   // Its output in the latest of those.
  int cached_on_arrival_ = 0;
  State state_ = State::kWaiting;
  bool ever_admitted_ = false;
  std::optional<Ending> ending_;
};

}  // namespace reprise
