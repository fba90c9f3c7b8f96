// Requests run to their end on an engine, and compared bit for bit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/engine/engine.h"

namespace reprise {

// All that a request computed.
struct Answer {
  int cached_tokens = 0;
  std::vector<Pick> picks;  // From the last positions of `kv`, one each.
  KvTrace kv;

  std::vector<TokenId> reply() const;
  // The most sequences in a step that wrote one of its rows.
  int widest_step() const;
};

// DATA_LOSS unless two answers for one sequence have the same KV rows, and the same logits and
// picks wherever both have them. The message names the earliest position that differs, its first
// layer that does, and the steps that wrote it.
Status CompareAnswers(const Answer& reference, const Answer& other);

// An engine with an empty cache, on a runner that nothing else uses meanwhile.
class Trial {
 public:
  Trial(Runner& runner, const ModelTraits& traits, const EngineOptions& options,
        std::unique_ptr<LowerTiers> tiers = nullptr);

  // Submits the requests, the last `latecomers` of them a step after the others, and runs until all
  // have ended. Their ids are ignored. Fails if one fails, or if pages go unaccounted for.
  StatusOr<std::vector<Answer>> Run(std::span<const Request> requests, int latecomers = 0);
  StatusOr<Answer> Run(const Request& request);
  // Alone, and with no use of the cache.
  StatusOr<Answer> RunCold(Request request);
  // Puts the first `length` tokens of the request's prompt in the cache.
  Status Warm(Request request, int length);

  const EngineCounters& counters() const { return counters_; }

 private:
  Status Turn();

  Engine engine_;
  RequestId next_id_ = 0;
  absl::flat_hash_map<RequestId, Answer> answers_;
  EngineCounters counters_;
};

enum class ProbeSampling { kGreedy, kSeeded };

// A request for exactly `reply_tokens` tokens. Its prompt is random ids that depend on `seed` and
// their position alone. kSeeded turns on every filter and penalty, and log-probabilities. The
// fingerprint runs one, so what it makes of its arguments never changes.
Request MakeProbe(uint64_t seed, int prompt_tokens, int reply_tokens, int vocabulary,
                  ProbeSampling sampling);

// The same request as a scheduler would resend it, with all of its reply but the last token. So
// prefill computes the rows that decode wrote for `answer`.
Request Resent(Request request, const Answer& answer);

}  // namespace reprise
