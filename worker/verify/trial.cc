#include "worker/verify/trial.h"

#include <algorithm>
#include <string>
#include <utility>

namespace reprise {
namespace {

// Null if the answer has no pick from that position.
const Pick* PickAt(const Answer& answer, int position) {
  const int index = position - (std::ssize(answer.kv.origins) - std::ssize(answer.picks));
  return index >= 0 ? &answer.picks[index] : nullptr;
}

bool SameLogprobs(const Pick& a, const Pick& b) {
  return BitsOf(a.logprob) == BitsOf(b.logprob) &&
         std::ranges::equal(std::span(a.top).first(a.top_count),
                            std::span(b.top).first(b.top_count),
                            [](const TokenLogprob& x, const TokenLogprob& y) {
                              return x.id == y.id && BitsOf(x.logprob) == BitsOf(y.logprob);
                            });
}

std::string Describe(const RowOrigin& origin) {
  return fmt::format("{} (step {}: rows {}, sequences {})", origin.phase(), origin.step,
                     origin.step_rows, origin.step_sequences);
}

// Empty if nothing differs at that position.
std::string DifferenceAt(const Answer& reference, const Answer& other, int position) {
  for (int layer = 0; layer < reference.kv.layers; ++layer) {
    const uint64_t hash = other.kv.Hash(position, layer);
    if (hash != KvTrace::kNeverHeld && hash != reference.kv.Hash(position, layer)) {
      return fmt::format("the KV row of layer {}", layer);
    }
  }
  const Pick* expected = PickAt(reference, position);
  const Pick* actual = PickAt(other, position);
  if (expected == nullptr || actual == nullptr) return "";
  if (expected->logits_hash != actual->logits_hash) return "the row of logits";
  if (expected->token != actual->token) return "the token picked from equal logits";
  const bool has_logprobs = expected->top_count > 0;
  return has_logprobs && !SameLogprobs(*expected, *actual) ? "a log-probability" : "";
}

}  // namespace

std::vector<TokenId> Answer::reply() const {
  std::vector<TokenId> tokens(picks.size());
  std::ranges::transform(picks, tokens.begin(), &Pick::token);
  return tokens;
}

int Answer::widest_step() const {
  return std::ranges::max(kv.origins, {}, &RowOrigin::step_sequences).step_sequences;
}

Status CompareAnswers(const Answer& reference, const Answer& other) {
  const int rows = std::min(reference.kv.origins.size(), other.kv.origins.size());
  for (int position = 0; position < rows; ++position) {
    const std::string difference = DifferenceAt(reference, other, position);
    if (difference.empty()) continue;
    return DataLoss("{} first differs at position {}, written by {}; the reference's by {}",
                    difference, position, Describe(other.kv.origins[position]),
                    Describe(reference.kv.origins[position]));
  }
  if (reference.kv.origins.size() == other.kv.origins.size()) return OkStatus();
  return DataLoss("the sequence has {} rows, and the reference's has {}", other.kv.origins.size(),
                  reference.kv.origins.size());
}

Trial::Trial(Runner& runner, const ModelTraits& traits, const EngineOptions& options,
             std::unique_ptr<LowerTiers> tiers)
    : engine_(runner, traits, "trial", options, std::move(tiers)) {
  engine_.TraceKv([this](KvTrace trace) {
    const RequestId id = trace.id;
    answers_[id].kv = std::move(trace);
  });
}

Status Trial::Turn() {
  const Report report = engine_.Turn();
  counters_ = report.counters;
  for (const Update& update : report.updates) {
    if (update.ending) RETURN_IF_ERROR(update.ending->status);
    Answer& answer = answers_[update.id];
    answer.cached_tokens = update.cached_tokens.value_or(answer.cached_tokens);
    answer.picks.insert(answer.picks.end(), update.picks.begin(), update.picks.end());
  }
  return OkStatus();
}

StatusOr<std::vector<Answer>> Trial::Run(std::span<const Request> requests, int latecomers) {
  const RequestId first_id = next_id_;
  for (int i = 0; i < std::ssize(requests); ++i) {
    if (i == std::ssize(requests) - latecomers) RETURN_IF_ERROR(Turn());
    Request request = requests[i];
    request.id = next_id_++;
    engine_.Submit(std::move(request));
  }
  while (!engine_.idle()) RETURN_IF_ERROR(Turn());
  RETURN_IF_ERROR(engine_.Audit());

  std::vector<Answer> answers;
  for (RequestId id = first_id; id < next_id_; ++id) answers.push_back(std::move(answers_[id]));
  answers_.clear();
  return answers;
}

StatusOr<Answer> Trial::Run(const Request& request) {
  ASSIGN_OR_RETURN(std::vector<Answer> answers, Run({&request, 1}, 0));
  return std::move(answers.front());
}

StatusOr<Answer> Trial::RunCold(Request request) {
  request.bypass_cache = true;
  return Run(request);
}

Status Trial::Warm(Request request, int length) {
  request.prompt.resize(length);
  request.warm_only = true;
  return Run(request).status();
}

Request MakeProbe(uint64_t seed, int prompt_tokens, int reply_tokens, int vocabulary,
                  ProbeSampling sampling) {
  Request request{.prompt = std::vector<TokenId>(prompt_tokens), .max_tokens = reply_tokens};
  for (int i = 0; i < prompt_tokens; ++i) {
    request.prompt[i] = RandomBits(Mix64(seed), i) % vocabulary;
  }
  if (sampling == ProbeSampling::kSeeded) {
    request.sampling = {.temperature = 0.9F,
                        .top_k = 200,
                        .top_p = 0.95F,
                        .min_p = 0.001F,
                        .repetition_penalty = 1.1F,
                        .presence_penalty = 0.2F,
                        .frequency_penalty = 0.1F,
                        .seed = seed};
    request.biases = {{.id = request.prompt[0], .bias = 1}};
    request.top_logprobs = 3;
  }
  return request;
}

Request Resent(Request request, const Answer& answer) {
  request.generated = answer.reply();
  request.generated.pop_back();
  return request;
}

}  // namespace reprise
