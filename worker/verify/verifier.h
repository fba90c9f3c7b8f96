// The promise, tested in full on one model: each way of computing a request must give the logits
// and KV rows of a cold run alone.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "worker/verify/probe_drafters.h"
#include "worker/verify/trial.h"

namespace reprise {

// The defaults take seconds on a CPU.
struct VerifyOptions {
  int long_prompt_tokens = 280;
  int batch_prompt_tokens = 80;  // The longest of the batch.
  int reply_tokens = 4;
  int step_tokens = 1024;
  std::vector<int> chunk_sizes = {16, 64, 256};
  std::filesystem::path kv_dump;  // If set, a folder for the traces of each pair that is compared.
  std::vector<std::shared_ptr<const Adapter>> adapters;  // None, or at least two that differ.
};

struct CheckResult {
  std::string name;
  int comparisons = 0;
  // What was seen to happen, or the first difference, or why the check could not run.
  StatusOr<std::string> outcome;
};

class Verifier {
 public:
  // Makes a runner and the reference answers. `model` outlives the verifier.
  static StatusOr<std::unique_ptr<Verifier>> Make(Model& model, VerifyOptions options);

  // Hands over each result as it comes.
  void RunChecks(const std::function<void(const CheckResult&)>& on_result);

  // Compares `twin`: the same weights and arithmetic, on other threads or ranks. `adapter` is
  // the first of VerifyOptions::adapters, if there are any, as the twin's ranks take it.
  CheckResult CheckTwin(std::string name, Model& twin, std::string description,
                        std::shared_ptr<const Adapter> adapter = nullptr);

 private:
  using Outcome = StatusOr<std::string>;
  struct Reference {
    Request request;
    Answer answer;
  };

  Verifier(Model& model, VerifyOptions options);

  CheckResult RunCheck(std::string name, const std::function<Outcome()>& check);
  Outcome CheckResumeOffsets();
  Outcome CheckChunkBoundaries();
  Outcome CheckChunkSizes();
  Outcome CheckBatch();
  Outcome CheckPreemption();
  Outcome CheckDecodedRows();
  Outcome CheckDrafts();
  Outcome CheckHostTier();
  Outcome CheckConstraints();
  Outcome CheckHeadDrafts();
  Outcome CheckAdapters();

  // Greedy for an even seed, and seeded for an odd one. The prompt is cut to fit the context.
  Request Probe(uint64_t seed, int prompt_tokens, int reply_tokens) const;
  // Limits for one long request at a time.
  EngineOptions SoloOptions(int chunk_tokens) const;
  StatusOr<Reference> RunReference(Request request);
  // Runs `request`, which must resume at `cached_tokens` and give the reference's answer.
  Status RunAndCompare(Trial& trial, const Request& request, int cached_tokens,
                       const Answer& reference);
  Status Compare(const Answer& reference, const Answer& other);
  // With a drafter for drafted_runs_, which notes the draft head's drafts in draft_log_.
  EngineOptions WithLoggedDrafts(EngineOptions options);
  // RunAndCompare for one of those, which must also make drafts of the log again, to the bit.
  Status RepeatDraftedRun(Trial& trial, const Reference& cold, int cached_tokens);

  Model& model_;
  const ModelTraits traits_;
  const VerifyOptions options_;
  const std::shared_ptr<Lazy<Vocabulary>> vocabulary_;
  EngineOptions engine_;  // The widest limits that any check needs of runner_.
  std::unique_ptr<Runner> runner_;
  std::vector<Reference> long_runs_;         // A greedy one and a seeded one.
  std::vector<Reference> drafted_runs_;      // The same, but short. Empty without a draft head.
  std::vector<Reference> constrained_runs_;  // Each crosses the end of its first page.
  std::vector<Reference> adapted_runs_;      // One prompt: with each adapter, and then with none.
  DraftLog draft_log_;
  int comparisons_ = 0;
};

}  // namespace reprise
