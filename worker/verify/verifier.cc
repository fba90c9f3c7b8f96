#include "worker/verify/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/base/ceil_div.h"
#include "common/base/file.h"
#include "worker/draft/head_drafter.h"
#include "worker/verify/probe_constraint.h"

namespace reprise {
namespace {

constexpr int kChunk = 64;
constexpr int kBatch = 32;
constexpr int kLeastContext = 2 * kChunk;
constexpr int kDraftedReply = 16;

// A check that did not exercise what it is for has shown nothing.
Status Require(bool happened, std::string_view what) {
  return happened ? OkStatus() : Internal("the check failed to bring about {}", what);
}

Status RequireKeptAndRejected(int64_t kept, int64_t drafted) {
  return Require(kept > 0 && kept < drafted, "drafts both kept and rejected");
}

// Three sequences can start with a chunk each, and only two of them can have a second.
int PagesShortForThree(const CacheGrid& grid) {
  return 5 * grid.tables() + 3 * grid.states.running_pages();
}

// All that a sequence of up to `options.max_context` tokens may leave in the cache.
int MostPagesLeft(const EngineOptions& options) {
  const CacheGrid& grid = options.grid;
  const int chunks = CeilDiv(options.max_context, grid.chunk_tokens);
  return chunks * grid.tables() + kMostSavedStates * grid.states.tables;
}

StatusOr<std::unique_ptr<LowerTiers>> MakeHostTier(const Runner& runner, int chunks) {
  ASSIGN_OR_RETURN(std::vector<PageRegion> regions, runner.PageRegions());
  ASSIGN_OR_RETURN(PageMover mover, PageMover::Make(std::move(regions)));
  const TierOptions room{.host_bytes = chunks * mover.image_bytes()};
  return LowerTiers::Make(std::move(mover), room);
}

}  // namespace

Verifier::Verifier(Model& model, VerifyOptions options)
    : model_(model),
      traits_(model.traits()),
      options_(std::move(options)),
      vocabulary_(ProbeVocabulary(traits_.vocabulary)),
      draft_log_(traits_.draft_head.value_or(DraftHeadTraits{})) {
  engine_ = SoloOptions(kChunk);
  engine_.slots = kBatch;
  const int chunks = (options_.batch_prompt_tokens + 2 * options_.reply_tokens) / kChunk + 2;
  engine_.pages += kBatch * (chunks * engine_.grid.tables() + engine_.state_span());
  engine_.step_tokens = engine_.mixed_step_tokens = options_.step_tokens;
  for (const auto& adapter : options_.adapters) engine_.adapter_bytes += adapter->bytes();
}

StatusOr<std::unique_ptr<Verifier>> Verifier::Make(Model& model, VerifyOptions options) {
  if (model.traits().max_context < kLeastContext) {
    return FailedPrecondition("the model's context is {} tokens, and verifying takes {}",
                              model.traits().max_context, kLeastContext);
  }
  if (!options.kv_dump.empty()) RETURN_IF_ERROR(MakePrivateFolder(options.kv_dump));
  std::unique_ptr<Verifier> verifier(new Verifier(model, std::move(options)));
  const VerifyOptions& sizes = verifier->options_;
  ASSIGN_OR_RETURN(verifier->runner_, model.MakeRunner(verifier->engine_.runner_limits()));
  for (const uint64_t seed : {0, 1}) {
    ASSIGN_OR_RETURN(verifier->long_runs_.emplace_back(),
                     verifier->RunReference(
                         verifier->Probe(seed, sizes.long_prompt_tokens, sizes.reply_tokens)));
  }
  for (const uint64_t seed : {500, 501}) {
    if (!model.traits().draft_head) break;
    // One drafts straight after it resumes, and the other across the end of a page.
    const int length = seed % 2 == 0 ? kChunk + 1 : 2 * kChunk - kDraftedReply / 2;
    ASSIGN_OR_RETURN(verifier->drafted_runs_.emplace_back(),
                     verifier->RunReference(verifier->Probe(seed, length, kDraftedReply)));
  }
  for (const uint64_t seed : {600, 601, 603}) {
    ASSIGN_OR_RETURN(verifier->constrained_runs_.emplace_back(),
                     verifier->RunReference(Constrained(verifier->Probe(seed, kChunk - 3, 8))));
  }
  for (size_t i = 0; !sizes.adapters.empty() && i <= sizes.adapters.size(); ++i) {
    Request request = verifier->Probe(701, kChunk + 6, 12);
    if (i < sizes.adapters.size()) request.adapter = sizes.adapters[i];
    ASSIGN_OR_RETURN(verifier->adapted_runs_.emplace_back(), verifier->RunReference(request));
  }
  return verifier;
}

EngineOptions Verifier::SoloOptions(int chunk_tokens) const {
  const int longest =
      std::max({options_.long_prompt_tokens, options_.batch_prompt_tokens, 4 * kChunk});
  const int context =
      std::min(traits_.max_context, longest + std::max(2 * options_.reply_tokens, kDraftedReply));
  EngineOptions solo{.grid = traits_.Grid(chunk_tokens),
                     .max_context = context,
                     .slots = 1,
                     .step_tokens = chunk_tokens,
                     .mixed_step_tokens = chunk_tokens,
                     .pipeline_depth = kMaxStepsInFlight,
                     .vocabulary = vocabulary_};
  if (const auto& head = traits_.draft_head) {
    solo.draft_tokens = std::min(solo.draft_tokens, head->most_drafts);
  }
  solo.pages = 2 * ((context / chunk_tokens + 1) * solo.grid.tables() + solo.state_span());
  return solo;
}

Request Verifier::Probe(uint64_t seed, int prompt_tokens, int reply_tokens) const {
  return MakeProbe(seed, std::min(prompt_tokens, engine_.max_context - reply_tokens), reply_tokens,
                   traits_.vocabulary,
                   seed % 2 == 0 ? ProbeSampling::kGreedy : ProbeSampling::kSeeded);
}

// The plainest way: alone, with no cache and no pipeline.
StatusOr<Verifier::Reference> Verifier::RunReference(Request request) {
  EngineOptions plain = engine_;
  plain.pipeline_depth = 1;
  ASSIGN_OR_RETURN(Answer answer, Trial(*runner_, traits_, plain).RunCold(request));
  return Reference{std::move(request), std::move(answer)};
}

Status Verifier::Compare(const Answer& reference, const Answer& other) {
  ++comparisons_;
  if (!options_.kv_dump.empty()) {
    const std::filesystem::path stem = options_.kv_dump / fmt::format("{:03}", comparisons_);
    RETURN_IF_ERROR(WriteKvTrace(reference.kv, stem.string() + "-reference.tsv"));
    RETURN_IF_ERROR(WriteKvTrace(other.kv, stem.string() + "-other.tsv"));
  }
  return WithContext(CompareAnswers(reference, other), fmt::format("comparison {}", comparisons_));
}

Status Verifier::RunAndCompare(Trial& trial, const Request& request, int cached_tokens,
                               const Answer& reference) {
  ASSIGN_OR_RETURN(const Answer answer, trial.Run(request));
  RETURN_IF_ERROR(Require(answer.cached_tokens == cached_tokens,
                          fmt::format("a hit of {} tokens", cached_tokens)));
  return WithContext(Compare(reference, answer), fmt::format("a prompt of {} tokens, {} cached",
                                                             request.prompt.size(), cached_tokens));
}

CheckResult Verifier::RunCheck(std::string name, const std::function<Outcome()>& check) {
  const int before = comparisons_;
  Outcome outcome = check();
  return {std::move(name), comparisons_ - before, std::move(outcome)};
}

void Verifier::RunChecks(const std::function<void(const CheckResult&)>& on_result) {
  on_result(RunCheck("resume offsets", [&] { return CheckResumeOffsets(); }));
  on_result(RunCheck("chunk boundaries", [&] { return CheckChunkBoundaries(); }));
  on_result(RunCheck("chunk sizes", [&] { return CheckChunkSizes(); }));
  on_result(RunCheck("batch", [&] { return CheckBatch(); }));
  on_result(RunCheck("preemption", [&] { return CheckPreemption(); }));
  on_result(RunCheck("decoded rows", [&] { return CheckDecodedRows(); }));
  on_result(RunCheck("drafts", [&] { return CheckDrafts(); }));
  on_result(RunCheck("host tier", [&] { return CheckHostTier(); }));
  on_result(RunCheck("constraints", [&] { return CheckConstraints(); }));
  if (!adapted_runs_.empty()) on_result(RunCheck("adapters", [&] { return CheckAdapters(); }));
  if (const auto& head = traits_.draft_head) {
    on_result(
        RunCheck(head->hash ? "trained drafts" : "MTP drafts", [&] { return CheckHeadDrafts(); }));
  }
}

Verifier::Outcome Verifier::CheckResumeOffsets() {
  Trial trial(*runner_, traits_, engine_);
  const int length = long_runs_[0].request.prompt.size();
  for (int offset = kChunk; offset < length; offset += kChunk) {
    const Reference& cold = long_runs_[offset / kChunk % 2];
    Request request = cold.request;
    request.cache_salt = std::to_string(offset);
    RETURN_IF_ERROR(trial.Warm(request, offset));
    RETURN_IF_ERROR(RunAndCompare(trial, request, offset, cold.answer));
  }
  return fmt::format("hits at every multiple of {} in {} tokens", kChunk, length);
}

Verifier::Outcome Verifier::CheckChunkBoundaries() {
  Trial trial(*runner_, traits_, engine_);
  std::vector<int> lengths;
  for (const int wanted : {1, kChunk - 1, kChunk, kChunk + 1, 2 * kChunk}) {
    ASSIGN_OR_RETURN(const Reference cold, RunReference(Probe(wanted, wanted, 2)));
    const int length = lengths.emplace_back(cold.request.prompt.size());
    RETURN_IF_ERROR(trial.Warm(cold.request, length));
    const int offset = engine_.grid.ResumeOffset(length, length);
    RETURN_IF_ERROR(RunAndCompare(trial, cold.request, offset, cold.answer));
  }
  return fmt::format("cached prompts of {} tokens", fmt::join(lengths, ", "));
}

Verifier::Outcome Verifier::CheckChunkSizes() {
  for (size_t i = 0; i < options_.chunk_sizes.size(); ++i) {
    const EngineOptions solo = SoloOptions(options_.chunk_sizes[i]);
    ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner, model_.MakeRunner(solo.runner_limits()));
    Trial trial(*runner, traits_, solo);
    const Reference& cold = long_runs_[i % 2];
    const int length = cold.request.prompt.size();
    for (const int offset : {0, solo.grid.ResumeOffset(length, length)}) {
      RETURN_IF_ERROR(WithContext(RunAndCompare(trial, cold.request, offset, cold.answer),
                                  fmt::format("chunks of {}", solo.grid.chunk_tokens)));
    }
  }
  return fmt::format("{} tokens a step, cold and resumed", fmt::join(options_.chunk_sizes, ", "));
}

Verifier::Outcome Verifier::CheckBatch() {
  std::vector<Request> requests;
  std::vector<Answer> alone;
  for (int i = 0; i < kBatch; ++i) {
    // Long and short prompts are spread evenly, and their replies end at different steps.
    const int length = 1 + (i * 13 % kBatch) * (options_.batch_prompt_tokens - 1) / (kBatch - 1);
    ASSIGN_OR_RETURN(Reference cold,
                     RunReference(Probe(100 + i, length, options_.reply_tokens + i % 3)));
    requests.push_back(std::move(cold.request));
    alone.push_back(std::move(cold.answer));
  }
  Trial trial(*runner_, traits_, engine_);
  for (int i = 0; i < kBatch; i += 3) {
    RETURN_IF_ERROR(trial.Warm(requests[i], requests[i].prompt.size()));
  }
  ASSIGN_OR_RETURN(const std::vector<Answer> batch, trial.Run(requests, kBatch / 2));
  int widest = 0;
  int hits = 0;
  for (int i = 0; i < kBatch; ++i) {
    RETURN_IF_ERROR(Compare(alone[i], batch[i]));
    widest = std::max(widest, batch[i].widest_step());
    hits += batch[i].cached_tokens > 0;
  }
  RETURN_IF_ERROR(Require(widest == kBatch && hits > 0, "a full batch with hits in it"));
  return fmt::format("{} requests in one step, {} of them resumed", widest, hits);
}

Verifier::Outcome Verifier::CheckPreemption() {
  // Three replies outgrow their first page at once, and the pool has two more.
  EngineOptions cramped = engine_;
  cramped.pages = PagesShortForThree(cramped.grid);
  cramped.max_context = 2 * kChunk;
  std::vector<Reference> alone(3);
  for (size_t i = 0; i < alone.size(); ++i) {
    ASSIGN_OR_RETURN(alone[i], RunReference(Probe(201 + i, kChunk - 2, 6)));
  }
  int64_t preemptions = 0;
  for (const bool cached : {false, true}) {
    cramped.prefix_cache = cached;
    Trial trial(*runner_, traits_, cramped);
    ASSIGN_OR_RETURN(
        const std::vector<Answer> answers,
        trial.Run(std::array{alone[0].request, alone[1].request, alone[2].request}, 0));
    RETURN_IF_ERROR(Require(trial.counters().preemptions > 0, "a preemption"));
    preemptions += trial.counters().preemptions;
    for (size_t i = 0; i < alone.size(); ++i) RETURN_IF_ERROR(Compare(alone[i].answer, answers[i]));
  }
  return fmt::format("{} preemptions, with the cache off and on", preemptions);
}

Verifier::Outcome Verifier::CheckDecodedRows() {
  Trial trial(*runner_, traits_, engine_);
  for (const Reference& decoded : long_runs_) {
    ASSIGN_OR_RETURN(const Answer prefilled,
                     trial.RunCold(Resent(decoded.request, decoded.answer)));
    RETURN_IF_ERROR(Require(!prefilled.kv.origins.back().decoded, "a prefill of the reply"));
    RETURN_IF_ERROR(Compare(prefilled, decoded.answer));
  }

  // A first turn whose reply completes a chunk, and a second turn that reuses it.
  // The references come first, because they overwrite the pages that the trial has cached.
  ASSIGN_OR_RETURN(const Reference first, RunReference(Probe(301, kChunk - 4, 8)));
  Request second = first.request;
  for (const TokenId token : first.answer.reply()) second.prompt.push_back(token);
  ASSIGN_OR_RETURN(const Reference cold, RunReference(second));
  RETURN_IF_ERROR(trial.Run(first.request).status());
  RETURN_IF_ERROR(RunAndCompare(trial, second, kChunk, cold.answer));
  return "replies prefilled again, and a reply reused by the next turn";
}

Verifier::Outcome Verifier::CheckDrafts() {
  int64_t drafted = 0;
  int64_t kept = 0;
  for (const uint64_t seed : {400, 401}) {
    ASSIGN_OR_RETURN(const Reference cold, RunReference(Probe(seed, kChunk - 8, kDraftedReply)));
    EngineOptions drafting = engine_;
    drafting.make_drafter = ErringDrafters({cold.answer.kv.tokens}, traits_.vocabulary);
    Trial trial(*runner_, traits_, drafting);
    RETURN_IF_ERROR(RunAndCompare(trial, cold.request, 0, cold.answer));
    drafted += trial.counters().drafted_tokens;
    kept += trial.counters().accepted_tokens;
  }
  RETURN_IF_ERROR(RequireKeptAndRejected(kept, drafted));
  return fmt::format("{} of {} drafts kept", kept, drafted);
}

Verifier::Outcome Verifier::CheckHostTier() {
  // The pool holds one long request, so each sends the other to the host.
  EngineOptions cramped = engine_;
  cramped.pages = cramped.PagesFor(cramped.max_context);
  // Its room for recurrent states can hold what both leave, so others must push that out.
  const int others = cramped.grid.states.tables > 0 ? 2 : 0;
  ASSIGN_OR_RETURN(std::unique_ptr<LowerTiers> tiers,
                   MakeHostTier(*runner_, (2 + others) * MostPagesLeft(cramped)));
  Trial trial(*runner_, traits_, cramped, std::move(tiers));
  const int length = long_runs_[0].request.prompt.size();
  for (const Reference& cold : long_runs_) RETURN_IF_ERROR(trial.Warm(cold.request, length));
  for (int other = 0; other < others; ++other) {
    RETURN_IF_ERROR(trial.Run(Probe(600 + other, cramped.max_context - 1, 1)).status());
  }
  for (const Reference& cold : long_runs_) {
    const int offset = cramped.grid.ResumeOffset(length, length);
    RETURN_IF_ERROR(RunAndCompare(trial, cold.request, offset, cold.answer));
  }
  const int64_t restored = trial.counters().cached_tokens[static_cast<int>(Tier::kHost)];
  RETURN_IF_ERROR(Require(restored > 0, "a restore from the host"));
  return fmt::format("{} tokens evicted and restored", restored);
}

Verifier::Outcome Verifier::CheckConstraints() {
  std::vector<Request> requests;
  std::vector<std::vector<TokenId>> transcripts;
  for (const Reference& cold : constrained_runs_) {
    RETURN_IF_ERROR(CheckKeepsConstraint(cold.answer.reply()));
    requests.push_back(cold.request);
    transcripts.push_back(cold.answer.kv.tokens);
  }
  // As in CheckPreemption, the pool is a page short.
  EngineOptions cramped = engine_;
  cramped.pages = PagesShortForThree(cramped.grid);
  cramped.max_context = 2 * kChunk;
  cramped.make_drafter = ErringDrafters(transcripts, traits_.vocabulary);
  Trial crowd(*runner_, traits_, cramped);
  ASSIGN_OR_RETURN(const std::vector<Answer> answers, crowd.Run(requests, 0));
  const EngineCounters& counters = crowd.counters();
  RETURN_IF_ERROR(Require(counters.preemptions > 0, "a preemption"));
  RETURN_IF_ERROR(RequireKeptAndRejected(counters.accepted_tokens, counters.drafted_tokens));
  for (size_t i = 0; i < answers.size(); ++i) {
    RETURN_IF_ERROR(Compare(constrained_runs_[i].answer, answers[i]));
  }

  const Reference& cold = constrained_runs_.back();
  ASSIGN_OR_RETURN(const Reference free, RunReference(Probe(602, kChunk - 3, 8)));
  Trial trial(*runner_, traits_, engine_);
  ASSIGN_OR_RETURN(const std::vector<Answer> mixed,
                   trial.Run(std::array{free.request, cold.request}, 0));
  RETURN_IF_ERROR(Compare(free.answer, mixed[0]));
  RETURN_IF_ERROR(Compare(cold.answer, mixed[1]));
  ASSIGN_OR_RETURN(const Answer resent, trial.RunCold(Resent(cold.request, cold.answer)));
  RETURN_IF_ERROR(Compare(resent, cold.answer));
  return "under a grammar: batched, drafted, preempted and resent";
}

Verifier::Outcome Verifier::CheckAdapters() {
  std::vector<Request> requests;
  requests.reserve(adapted_runs_.size());
  for (const Reference& cold : adapted_runs_) requests.push_back(cold.request);
  const auto logits_of = [](const Reference& run) { return run.answer.picks[0].logits_hash; };
  const uint64_t of_first = logits_of(adapted_runs_.front());
  const uint64_t of_base = logits_of(adapted_runs_.back());
  // No adapter can change the logits of a model that gives the same ones for any prompt.
  if (of_base != logits_of(long_runs_.front())) {
    RETURN_IF_ERROR(Require(of_first != logits_of(adapted_runs_[1]) && of_first != of_base,
                            "other logits with an adapter"));
  }

  // In the second round all resume from their own chunks. In the third they are drafted, and the
  // device holds one adapter at a time.
  EngineOptions cramped = engine_;
  cramped.adapter_bytes = std::ranges::max(options_.adapters, {}, &Adapter::bytes)->bytes();
  cramped.make_drafter = ErringDrafters({adapted_runs_[0].answer.kv.tokens}, traits_.vocabulary);
  int widest = 0;
  const auto run_round = [&](Trial& trial, int cached_tokens) -> Status {
    ASSIGN_OR_RETURN(const std::vector<Answer> answers, trial.Run(requests));
    for (size_t i = 0; i < answers.size(); ++i) {
      RETURN_IF_ERROR(Require(answers[i].cached_tokens == cached_tokens, "hits of its own alone"));
      RETURN_IF_ERROR(Compare(adapted_runs_[i].answer, answers[i]));
    }
    widest = std::max(widest, answers.back().widest_step());
    return OkStatus();
  };
  {
    Trial trial(*runner_, traits_, engine_);
    RETURN_IF_ERROR(run_round(trial, 0));
    RETURN_IF_ERROR(run_round(trial, kChunk));
  }
  RETURN_IF_ERROR(Require(widest > 2, "two adapters and the base model in one step"));
  Trial trial(*runner_, traits_, cramped);
  RETURN_IF_ERROR(run_round(trial, 0));
  return fmt::format("{} in one step with the base model, resumed, drafted and paged", widest - 1);
}

EngineOptions Verifier::WithLoggedDrafts(EngineOptions options) {
  options.make_drafter =
      ErringDrafters({drafted_runs_[0].answer.kv.tokens, drafted_runs_[1].answer.kv.tokens},
                     traits_.vocabulary, &draft_log_);
  return options;
}

Status Verifier::RepeatDraftedRun(Trial& trial, const Reference& cold, int cached_tokens) {
  const int repeats = draft_log_.repeats();
  RETURN_IF_ERROR(RunAndCompare(trial, cold.request, cached_tokens, cold.answer));
  RETURN_IF_ERROR(Require(draft_log_.repeats() > repeats, "the same drafts again"));
  return WithContext(draft_log_.status(), fmt::format("{} tokens cached", cached_tokens));
}

Verifier::Outcome Verifier::CheckHeadDrafts() {
  {
    Trial trial(*runner_, traits_, WithLoggedDrafts(engine_));
    ASSIGN_OR_RETURN(const std::vector<Answer> batch,
                     trial.Run(std::array{drafted_runs_[0].request, drafted_runs_[1].request}, 0));
    for (size_t i = 0; i < batch.size(); ++i) {
      RETURN_IF_ERROR(Compare(drafted_runs_[i].answer, batch[i]));
      RETURN_IF_ERROR(RepeatDraftedRun(trial, drafted_runs_[i], kChunk));
    }
    const EngineCounters& counters = trial.counters();
    RETURN_IF_ERROR(RequireKeptAndRejected(counters.accepted_tokens, counters.drafted_tokens));
  }

  // Here the head's own guesses are run, which reach the model's step without the host.
  EngineOptions unaided = engine_;
  unaided.make_drafter = HeadDrafters(*traits_.draft_head);
  for (const Reference& cold : drafted_runs_) {
    Trial trial(*runner_, traits_, unaided);
    RETURN_IF_ERROR(RunAndCompare(trial, cold.request, 0, cold.answer));
    RETURN_IF_ERROR(Require(trial.counters().drafted_tokens > 0, "drafts of the head's own"));
  }

  // Between a run and its repeat, two other requests together write every page.
  EngineOptions cramped = WithLoggedDrafts(engine_);
  cramped.max_context = std::min(engine_.max_context, 3 * kChunk);
  cramped.pages = cramped.PagesFor(cramped.max_context);
  ASSIGN_OR_RETURN(std::unique_ptr<LowerTiers> tiers,
                   MakeHostTier(*runner_, 3 * MostPagesLeft(cramped)));
  Trial trial(*runner_, traits_, cramped, std::move(tiers));
  for (uint64_t seed = 502; const Reference& cold : drafted_runs_) {
    RETURN_IF_ERROR(RepeatDraftedRun(trial, cold, 0));
    for (int other = 0; other < 2; ++other) {
      RETURN_IF_ERROR(trial.Run(Probe(seed++, cramped.max_context - 1, 1)).status());
    }
    RETURN_IF_ERROR(RepeatDraftedRun(trial, cold, kChunk));
  }
  const int64_t restored = trial.counters().cached_tokens[static_cast<int>(Tier::kHost)];
  RETURN_IF_ERROR(Require(restored == 2 * kChunk, "a restore from the host"));
  return "cold, batched, resumed, and restored from the host";
}

CheckResult Verifier::CheckTwin(std::string name, Model& twin, std::string description,
                                std::shared_ptr<const Adapter> adapter) {
  return RunCheck(std::move(name), [&]() -> Outcome {
    EngineOptions solo = SoloOptions(kChunk);
    if (adapter != nullptr) solo.adapter_bytes = adapter->bytes();
    const RunnerLimits limits =
        (traits_.draft_head ? WithLoggedDrafts(solo) : solo).runner_limits();
    ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner, twin.MakeRunner(limits));
    for (const Reference& cold : {long_runs_[0], long_runs_[1], constrained_runs_.back()}) {
      Trial trial(*runner, traits_, solo);
      RETURN_IF_ERROR(RunAndCompare(trial, cold.request, 0, cold.answer));
    }
    if (adapter != nullptr) {
      Request request = adapted_runs_.front().request;
      request.adapter = adapter;
      Trial trial(*runner, traits_, solo);
      RETURN_IF_ERROR(RunAndCompare(trial, request, 0, adapted_runs_.front().answer));
    }
    for (const Reference& cold : drafted_runs_) {
      // Both draft here, so that the check needs no other to have run.
      RETURN_IF_ERROR(Trial(*runner_, traits_, WithLoggedDrafts(solo)).Run(cold.request).status());
      Trial trial(*runner, traits_, WithLoggedDrafts(solo));
      RETURN_IF_ERROR(RepeatDraftedRun(trial, cold, 0));
    }
    return description;
  });
}

}  // namespace reprise
