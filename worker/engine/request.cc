#include "worker/engine/request.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "common/grammar/limits.h"

namespace reprise {
namespace {

constexpr float kLeastTemperature = 1e-6F;
constexpr float kMostBias = 100;

Status CheckIds(std::string_view field, std::span<const TokenId> ids, int vocabulary) {
  for (const TokenId id : ids) {
    if (id < 0 || id >= vocabulary) {
      return InvalidArgument("{} has token id {}, and ids run from 0 to {}", field, id,
                             vocabulary - 1);
    }
  }
  return OkStatus();
}

// Written so that NaN fails.
Status CheckRange(std::string_view field, float value, float least, float most) {
  if (value >= least && value <= most) return OkStatus();
  return InvalidArgument("{} is {}, and must be from {} to {}", field, value, least, most);
}

Status CheckSampling(const SamplingParams& params) {
  if (params.temperature != 0 &&
      !(std::isfinite(params.temperature) && params.temperature >= kLeastTemperature)) {
    return InvalidArgument("temperature is {}, and must be 0, or finite and at least {}",
                           params.temperature, kLeastTemperature);
  }
  if (params.top_k < 0) return InvalidArgument("top_k is {}, and must be 0 or more", params.top_k);
  RETURN_IF_ERROR(CheckRange("top_p", params.top_p, 0, 1));
  RETURN_IF_ERROR(CheckRange("min_p", params.min_p, 0, 1));
  RETURN_IF_ERROR(CheckRange("repetition_penalty", params.repetition_penalty, 0.01F, 100));
  RETURN_IF_ERROR(CheckRange("presence_penalty", params.presence_penalty, -2, 2));
  return CheckRange("frequency_penalty", params.frequency_penalty, -2, 2);
}

Status CheckBiases(std::span<const LogitBias> biases, int vocabulary) {
  if (std::ssize(biases) > kMaxLogitBiases) {
    return InvalidArgument("logit_bias has {} entries, and the limit is {}", biases.size(),
                           kMaxLogitBiases);
  }
  absl::flat_hash_set<TokenId> seen;
  for (const LogitBias& entry : biases) {
    RETURN_IF_ERROR(CheckIds("logit_bias", {&entry.id, 1}, vocabulary));
    RETURN_IF_ERROR(CheckRange("logit_bias", entry.bias, -kMostBias, kMostBias));
    if (!seen.insert(entry.id).second) {
      return InvalidArgument("logit_bias has token id {} twice", entry.id);
    }
  }
  return OkStatus();
}

Status CheckThinkingBudget(const ThinkingBudget& budget, int vocabulary) {
  constexpr size_t kMostBytes = 256;
  constexpr size_t kMostItems = 64;
  const auto fits = [](const std::string& end) { return !end.empty() && end.size() <= kMostBytes; };
  if (budget.tokens < 0 || budget.begin.size() > kMostBytes || budget.ends.size() > kMostItems ||
      !std::ranges::all_of(budget.ends, fits) || budget.closing.empty() ||
      budget.closing.size() > kMostItems) {
    return InvalidArgument(
        "thinking_budget needs 0 or more tokens, up to {0} ends, markers of 1 to {1} bytes, and 1 "
        "to {0} closing ids",
        kMostItems, kMostBytes);
  }
  return CheckIds("thinking_budget", budget.closing, vocabulary);
}

Status CheckConstraint(const Request& request, int vocabulary) {
  const auto& [text, min_tokens, thinking] = request.constraint;
  if (min_tokens < 0) return InvalidArgument("min_tokens is {}, and must be 0 or more", min_tokens);
  if (text.size() > grammar::kMaxGrammarBytes) {
    return InvalidArgument("grammar has {} bytes, and the limit is {}", text.size(),
                           grammar::kMaxGrammarBytes);
  }
  if (!text.empty() && request.stop_ids.empty()) {
    return InvalidArgument("a constrained reply needs a token that ends it, so not ignore_eos");
  }
  return thinking ? CheckThinkingBudget(*thinking, vocabulary) : OkStatus();
}

Status CheckTopLogprobs(std::string_view field, int count, int least) {
  if (count >= least && count <= kMaxTopLogprobs) return OkStatus();
  return InvalidArgument("{} is {}, and must be from 0 to {}", field, count, kMaxTopLogprobs);
}

Status CheckWhatIsPicked(const Request& request) {
  const int generated = std::ssize(request.generated);
  if (request.score_from < 0 || request.score_from > std::ssize(request.prompt)) {
    return InvalidArgument("score_from is {}, and the prompt has {} tokens", request.score_from,
                           request.prompt.size());
  }
  if (request.audit && !request.only_prefills()) {
    return InvalidArgument("an audit picks no new token, and max_tokens is {}", request.max_tokens);
  }
  if (const std::optional<int> from = request.check_from) {
    if (*from >= 0 && *from < generated && request.only_prefills() && request.score_from == 0) {
      return OkStatus();
    }
    return InvalidArgument(
        "check_from is {}: it must be below max_tokens, which must be the {} tokens generated, and "
        "score_from must be 0",
        *from, generated);
  }
  if (request.max_tokens > generated) return OkStatus();
  if (request.max_tokens == 0 && generated == 0 && request.score_from > 0) return OkStatus();
  return InvalidArgument("max_tokens is {}, and must be more than {}", request.max_tokens,
                         generated);
}

}  // namespace

Status Validate(const Request& request, int vocabulary, int max_context) {
  if (request.prompt.empty()) return InvalidArgument("the prompt has no tokens");
  const size_t tokens = request.prompt.size() + request.generated.size();
  const size_t room = request.only_prefills() && !request.warm_only ? 0 : 1;
  if (tokens + room > static_cast<size_t>(max_context)) {
    return InvalidArgument("a prompt of {} tokens leaves no room for a reply in a context of {}",
                           tokens, max_context);
  }
  RETURN_IF_ERROR(CheckIds("prompt", request.prompt, vocabulary));
  RETURN_IF_ERROR(CheckIds("generated", request.generated, vocabulary));
  if (request.warm_only) {
    if (request.score_from == 0 && !request.check_from) return OkStatus();
    return InvalidArgument("warm_only is set, so nothing can be scored or checked");
  }

  RETURN_IF_ERROR(CheckWhatIsPicked(request));
  RETURN_IF_ERROR(CheckTopLogprobs("top_logprobs", request.top_logprobs, -1));
  RETURN_IF_ERROR(CheckTopLogprobs("score_top_logprobs", request.score_top_logprobs, 0));
  RETURN_IF_ERROR(CheckIds("stop_token_ids", request.stop_ids, vocabulary));
  RETURN_IF_ERROR(CheckConstraint(request, vocabulary));
  RETURN_IF_ERROR(CheckSampling(request.sampling));
  return CheckBiases(request.biases, vocabulary);
}

}  // namespace reprise
