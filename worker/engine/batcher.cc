#include "worker/engine/batcher.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

bool GivesWay(const Sequence* sequence) { return sequence->request().gives_way(); }

bool Decodes(const Sequence* sequence) {
  return sequence->decoding() && sequence->rows_ready() > 0;
}

bool Prefills(const Sequence* sequence) {
  return !sequence->decoding() && sequence->rows_ready() > 0;
}

}  // namespace

void Batcher::Add(Request request) {
  const RequestId id = request.id;
  // One that gives way may be refused for the sake of a real request, and never the other way
  // round.
  if (std::ssize(order_) >= int64_t{options_.slots} + options_.max_waiting) {
    const Status full = ResourceExhausted("the worker's queue is full: {} requests for {} slots",
                                          order_.size(), options_.slots);
    if (request.gives_way() || !GivesWay(order_.back())) {
      Refuse(id, full);
      return;
    }
    Cancel(order_.back()->request().id, full);
  }
  if (request.warm_only) request.constraint = {};
  const std::span<const TokenId> generated = request.generated;
  const size_t trusted = request.check_from.value_or(generated.size());
  StatusOr<std::shared_ptr<Guide>> guide =
      masks_.MakeGuide(std::move(request.constraint),
                       {TagOf(request.tenant), request.cache_salt, request.bypass_cache,
                        request.stop_ids, generated.first(trusted)});
  if (!guide.ok()) return Refuse(id, guide.status());
  if (*guide != nullptr) (*guide)->Foresee(generated.subspan(trusted));
  const auto [place, added] =
      sequences_.emplace(id, std::make_unique<Sequence>(std::move(request), *std::move(guide),
                                                        options_, pool_, tiers_, drafter_));
  REPRISE_CHECK(added);
  admission_.NoteArrival(*place->second);
  if (!GivesWay(place->second.get())) company_.NoteArrival(place->second->owner().tenant);
  Enqueue(place->second.get());
}

void Batcher::Refuse(RequestId id, const Status& reason) {
  report_.updates.push_back({.id = id, .ending = Ending{.status = reason}});
}

// A priority only reorders the places that its own tenant holds, so it takes nothing from others.
void Batcher::Enqueue(Sequence* sequence) {
  if (GivesWay(sequence)) {
    order_.push_back(sequence);
    return;
  }
  auto place = order_.begin();
  bool displacing = false;
  for (; place != order_.end() && !GivesWay(*place); ++place) {
    const Request& other = (*place)->request();
    displacing = displacing || (other.priority < sequence->request().priority &&
                                other.tenant == sequence->request().tenant);
    if (displacing && other.tenant == sequence->request().tenant) std::swap(*place, sequence);
  }
  order_.insert(place, sequence);
}

void Batcher::Cancel(RequestId id, const Status& reason) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  found->second->End(reason);
  Retire(found->second.get());
}

void Batcher::CancelAll(const Status& reason) {
  while (!order_.empty()) Cancel(order_.back()->request().id, reason);
}

void Batcher::StopCaching(const TenantSet& tenants) {
  for (Sequence* sequence : order_) {
    if (tenants.contains(sequence->owner().tenant)) sequence->StopCaching();
  }
}

void Batcher::Retire(Sequence* sequence) {
  if (drafter_ != nullptr) drafter_->Forget(sequence->request().id);
  admission_.NoteDeparture(*sequence);
  std::erase(order_, sequence);
  ended_.push_back(std::move(sequences_.extract(sequence->request().id).mapped()));
}

int Batcher::CountRunning() const { return std::ranges::count_if(order_, &Sequence::holds_pages); }

StatusOr<std::optional<Step>> Batcher::Plan(bool step_in_flight) {
  for (Sequence* sequence : order_) sequence->Slide();
  if (!admission_.Arrange(step_in_flight)) return std::nullopt;
  // With only those left that give way, and none of them running, no page is about to become free.
  if (!step_in_flight && !order_.empty() && GivesWay(order_.front()) && CountRunning() == 0 &&
      (tiers_ == nullptr || tiers_->idle())) {
    Cancel(order_.front()->request().id, Cancelled("it would evict other tenants' chunks"));
  }
  ResumeAdmitted();
  if (step_in_flight && DraftsNeedDevice()) return std::nullopt;
  Step step;
  RETURN_IF_ERROR(PlanDecodes(step));
  PlanPrefills(step);
  if (step.entries.empty()) return std::nullopt;
  step.Seal();
  ++report_.counters.steps;
  return step;
}

void Batcher::ResumeAdmitted() {
  std::vector<Sequence*> ended;
  for (Sequence* sequence : order_) {
    sequence->Resume(report_);
    if (sequence->ForeseeMasks()) masks_.WorkAhead(sequence->owner().tenant, sequence->guide());
    if (sequence->ending()) ended.push_back(sequence);
  }
  for (Sequence* sequence : ended) Retire(sequence);
}

int Batcher::MostDrafts() const {
  const int running = std::max(CountRunning(), 1);
  return std::min(options_.draft_tokens, options_.draft_step_tokens / running - 1);
}

bool Batcher::DraftsNeedDevice() const {
  if (drafter_ == nullptr || !drafter_->runs_on_device()) return false;
  return std::ranges::any_of(order_, [most_drafts = MostDrafts()](const Sequence* sequence) {
    return Decodes(sequence) && sequence->WantsGuess(most_drafts);
  });
}

Status Batcher::PlanDecodes(Step& step) {
  const int most_drafts = MostDrafts();
  std::vector<Sequence*> decoders;
  std::ranges::copy_if(order_, std::back_inserter(decoders), Decodes);
  std::vector<DraftRequest> requests;
  for (Sequence* sequence : decoders) {
    if (!sequence->WantsGuess(most_drafts)) continue;
    if (const auto request = sequence->RequestGuess(most_drafts)) requests.push_back(*request);
  }
  std::vector<Guess> guesses;
  if (!requests.empty()) {
    ASSIGN_OR_RETURN(guesses, drafter_->Propose(requests));
  }
  for (size_t next = 0; Sequence* sequence : decoders) {
    const bool asked = next < requests.size() && requests[next].sequence == sequence->request().id;
    if (asked && drafter_->runs_on_device())
      step.guessed_entries.push_back(std::ssize(step.entries));
    sequence->PlanDecode(most_drafts, asked ? &guesses[next++] : nullptr, step);
  }
  if (!step.guessed_entries.empty()) step.guesses = std::move(guesses);
  report_.counters.decode_rows += step.plan.tokens.size();
  return OkStatus();
}

void Batcher::PlanPrefills(Step& step) {
  std::vector<Sequence*> prompts;
  std::ranges::copy_if(order_, std::back_inserter(prompts), Prefills);
  if (prompts.empty()) return;

  const int decode_rows = step.plan.tokens.size();
  int budget = decode_rows > 0 ? options_.mixed_step_tokens - decode_rows : options_.step_tokens;
  if (GivesWay(prompts.front())) {
    // Short steps keep the device close at hand for real requests.
    budget = decode_rows > 0 ? 0 : options_.mixed_step_tokens;
  } else {
    std::erase_if(prompts, GivesWay);
    if (decode_rows == 0 && company_.ShortensNextStep()) {
      budget = std::min(budget, options_.mixed_step_tokens);
    }
  }
  std::vector<Owner> owners(prompts.size());
  std::ranges::transform(prompts, owners.begin(), &Sequence::owner);
  const auto first = prompts.begin() + prefill_turns_.ChooseFirst(owners);
  std::rotate(prompts.begin(), first, first + 1);

  std::vector<int> needs(prompts.size());
  std::ranges::transform(prompts, needs.begin(), &Sequence::rows_ready);
  const std::vector<int> shares = ShareRows(needs, budget, options_.grid.chunk_tokens);
  const size_t maskable = options_.runner_limits().max_outputs;
  for (size_t i = 0; i < prompts.size(); ++i) {
    // Each later prompt may need one of the outputs that can have masks.
    const int most_masks = maskable - step.plan.outputs.size() - (prompts.size() - 1 - i);
    const int rows = shares[i] > 0 ? prompts[i]->PlanPrefill(shares[i], most_masks, step) : 0;
    prefill_turns_.Charge(prompts[i]->owner(), rows);
    report_.counters.prefill_rows += rows;
  }
}

Status Batcher::CompleteDrafts(Step& step) {
  if (step.guesses.empty()) return OkStatus();
  RETURN_IF_ERROR(drafter_->Complete(step.guesses));
  for (size_t i = 0; const Guess& guess : std::exchange(step.guesses, {})) {
    StepEntry& entry = step.entries[step.guessed_entries[i++]];
    std::copy_n(guess.begin(), entry.drafts.size(), entry.drafts.begin());
    const auto found = sequences_.find(entry.id);
    if (found != sequences_.end()) found->second->NoteGuess(guess);
  }
  return OkStatus();
}

void Batcher::MakeMasks(Step& step, std::span<uint32_t> masks) {
  const size_t words = masks.size() / std::exchange(step.masks_owed, 0);
  std::vector<MaskJob> jobs;
  std::vector<StepEntry*> entries;
  for (StepEntry& entry : step.entries) {
    if (const GivenRows& given = entry.given; !given.masks.empty()) {
      std::ranges::copy(given.masks, &masks[step.plan.outputs[given.first_output].mask * words]);
    }
    if (!entry.masked) continue;
    const std::span<uint32_t> own =
        masks.subspan(step.plan.outputs[entry.first_output].mask * words, entry.outputs * words);
    const auto found = sequences_.find(entry.id);
    if (found == sequences_.end()) {
      std::ranges::fill(own, kAllAllowed);
      continue;
    }
    jobs.push_back({found->second->guide(), found->second->owner().tenant, entry.drafts, own});
    entries.push_back(&entry);
  }
  masks_.Run(jobs);
  for (size_t i = 0; i < jobs.size(); ++i) {
    entries[i]->outputs_without_mask = entries[i]->outputs - jobs[i].made;
    entries[i]->failure = jobs[i].status;
    if (jobs[i].made == 0) sequences_.at(entries[i]->id)->VoidPick();
  }
}

void Batcher::Settle(const Step& step, std::span<const Pick> picks) {
  for (const StepEntry& entry : step.entries) {
    const auto found = sequences_.find(entry.id);
    if (found == sequences_.end()) continue;
    Sequence* sequence = found->second.get();
    sequence->Settle(entry, picks, report_);
    if (entry.outputs > 0) admission_.NotePick(*sequence);
    if (sequence->ending()) Retire(sequence);
  }
}

void Batcher::ReleaseEnded() {
  for (const std::unique_ptr<Sequence>& sequence : ended_) {
    report_.updates.push_back({.id = sequence->request().id, .ending = sequence->ending()});
  }
  ended_.clear();
}

Report Batcher::Collect() {
  Report report{.updates = std::exchange(report_.updates, {}), .counters = report_.counters};
  for (const Sequence* sequence : order_) {
    if (GivesWay(sequence)) break;
    ++(sequence->holds_pages() ? report.load.running : report.load.waiting);
    report.load.backlog_tokens += sequence->backlog();
  }
  report.load.active_tokens = options_.TokensIn(pool_.pinned_pages());
  return report;
}

std::vector<int32_t> Batcher::HeldPages() const {
  std::vector<int32_t> pages;
  const auto add = [&](const Sequence& sequence) {
    std::ranges::copy(sequence.pages().pages(), std::back_inserter(pages));
    std::ranges::copy(sequence.window_pages().pages(), std::back_inserter(pages));
    std::ranges::copy(sequence.state_pages().pages(), std::back_inserter(pages));
  };
  for (const Sequence* sequence : order_) add(*sequence);
  for (const std::unique_ptr<Sequence>& sequence : ended_) add(*sequence);
  return pages;
}

}  // namespace reprise
