#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/constraint/guide.h"
#include "worker/draft/draft_pacer.h"
#include "worker/engine/residence.h"
#include "worker/engine/step.h"
#include "worker/engine/transcript.h"

namespace reprise {

// A request's progress: how far the rows of its Transcript have been launched and settled in its
// Residence. It waits, is admitted, runs (and may be sent back to wait), and ends.
class Sequence {
 public:
  // `request` is valid. `guide`, `tiers` and `drafter` may be null. What is not owned outlives the
  // sequence.
  Sequence(Request request, std::shared_ptr<Guide> guide, const EngineOptions& options,
           PagePool& pool, LowerTiers* tiers, const Drafter* drafter);

  const Request& request() const { return request_; }  // Less what the Transcript took.
  std::span<const TokenId> tokens() const { return transcript_.tokens(); }
  const std::shared_ptr<Guide>& guide() const { return guide_; }
  const PageTable& pages() const { return residence_.table(); }
  const WindowPages& window_pages() const { return residence_.windows(); }
  const StatePages& state_pages() const { return residence_.states(); }
  int held_pages() const { return residence_.held_pages(); }  // In all tables.
  const Owner& owner() const { return pages().owner(); }
  bool holds_pages() const { return state_ != State::kWaiting; }
  const std::optional<Ending>& ending() const { return ending_; }

  // The rows whose tokens are known or being picked, and that have yet to be launched.
  int rows_wanted() const;
  // How many of those can be launched now: not while its pages are being emptied or restored, and
  // not while it waits for a mask.
  int rows_ready() const;
  // Whether it wants just the row of its reply's latest token.
  bool decoding() const {
    return !only_prefills_ && rows_wanted() == 1 && launched_ >= transcript_.prompt_length();
  }
  bool prompt_unsettled() const { return settled_ < transcript_.prompt_length(); }
  // The known tokens whose rows have yet to be computed. While it waits, a forecast.
  int backlog() const;
  // Whether `leader` is about to cache a chunk that this sequence would otherwise compute too.
  bool GainsByWaitingFor(const Sequence& leader) const;

  // About how many available pages Admit would take now.
  int PagesToAdmit() { return residence_.PagesToOpen(tokens()); }
  // Takes pages for every known token, resuming from the cached prefix, unless that would leave the
  // pool fewer than `spare_pages`. Returns whether it did.
  bool Admit(int spare_pages);
  // Fixes the offset of a sequence that has been admitted, once lower tiers have given what they
  // can. Does nothing at any other time.
  void Resume(Report& report);
  // Gives its pages back and waits again. None of its rows may be in flight.
  void Preempt();
  // Where its window pages will start after Slide.
  int FirstChunkNeeded() const;
  // Moves its window pages along to what has been settled, and takes pages for the states that it
  // is about to save.
  void Slide();
  // Whether it should call ReserveNextRow.
  bool WantsPage() const;
  // Takes the pages that its next row needs, if it needs any. False if the pool has too few.
  bool ReserveNextRow();

  // These three are for a sequence that decodes in the next step, with up to `most_drafts` drafts.
  bool WantsGuess(int most_drafts) const;
  // Takes pages for the drafts that it would run, if they are to be had. Empty if the drafter needs
  // those and they are not.
  std::optional<DraftRequest> RequestGuess(int most_drafts);
  // `guess` answers that request. Null if it made none.
  void PlanDecode(int most_drafts, const Guess* guess, Step& step);
  // That guess, once a drafter on the device has completed it.
  void NoteGuess(const Guess& guess) { pacer_->NoteGuess(guess); }

  // The masks of a reply that is checked are made before their rows run, so that none runs twice.
  // Returns whether its guide should work ahead on more. Ends the sequence if the guide has failed.
  bool ForeseeMasks();
  // Plans fewer rows if they would take more than `most_masks`, which is at least 1, and returns
  // how many it planned.
  int PlanPrefill(int rows, int most_masks, Step& step);
  // Its step in flight got no mask. It launches nothing more, and then runs that row again.
  void VoidPick() { pick_is_void_ = true; }
  // Takes in the picks of a finished step, and caches the chunks that it completed.
  void Settle(const StepEntry& entry, std::span<const Pick> picks, Report& report);

  // The pages are held until the sequence is destroyed.
  void End(Status status, bool stopped = false);
  // Offers the cache nothing more.
  void StopCaching() { residence_.StopCaching(); }
  // Where its adapter lies on the device. While that is kNoAdapter, it launches nothing.
  void PlaceAdapter(int32_t place) { adapter_place_ = place; }

 private:
  enum class State { kWaiting, kAdmitted, kRunning };

  int canonical_end() const;
  void PublishEnd();
  int rows_to_cover() const;
  // The last row must leave room for its own pick.
  int drafts_to_limit() const { return transcript_.max_length() - launched_ - 2; }
  int WorthwhileDrafts(int most_drafts) const;
  int MakeRoomForDrafts(int drafts);
  void ReportAdmission(std::span<const Tier> sources, Report& report) const;
  void Plan(int rows, std::vector<TokenId> drafts, Step& step);
  bool foresees_masks() const { return guide_ && request_.check_from; }
  // How many rows it may run if only the next `masks` given ones can have a mask.
  int RowsWithin(int masks) const { return given_.begin + masks - launched_; }
  GivenRows TakeGiven(int rows);
  void SettleGiven(const GivenRows& given, std::span<const Pick> picks, Report& report);
  void EndAsNotFinite(int position);
  void Append(const Pick& pick);

  const EngineOptions& options_;
  Request request_;
  const bool only_prefills_;
  const bool drafts_on_device_;
  Transcript transcript_;
  Residence residence_;
  std::optional<DraftPacer> pacer_;
  const std::shared_ptr<Guide> guide_;

  Range given_;           // The GivenRows that have yet to be launched.
  int prefill_end_ = 0;   // If it only prefills, where it ends.
  int launched_ = 0;      // Rows below this position are written, or will be by a step in flight.
  int settled_ = 0;       // Rows below this position are written, and are rows of its tokens.
  int unseen_picks_ = 0;  // Steps in flight that pick its next token.
  int last_output_ = 0;   // Its output in the latest of those.
  int cached_on_arrival_ = 0;
  int32_t adapter_place_ = kNoAdapter;
  bool pick_is_void_ = false;
  State state_ = State::kWaiting;
  std::optional<Ending> ending_;
};

}  // namespace reprise
