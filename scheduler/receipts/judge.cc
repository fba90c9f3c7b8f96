#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/receipts/receipt.h"

namespace reprise {
namespace {

v1::ReplayResponse Differs(const std::string& how, std::optional<size_t> token = std::nullopt) {
  v1::ReplayResponse verdict;
  verdict.set_difference(how);
  if (token) verdict.set_token_index(static_cast<int>(*token));
  return verdict;
}

}  // namespace

std::vector<TokenId> ReplyOutcome::Picks() const {
  std::vector<TokenId> picks = ids;
  picks.insert(picks.end(), lookahead.begin(), lookahead.end());
  return picks;
}

v1::ReplayResponse Judge(const ReplyOutcome& claimed, const ReplyOutcome& found) {
  const std::vector<TokenId> given = claimed.Picks();
  const std::vector<TokenId> picked = found.Picks();
  if (const auto [theirs, ours] = std::ranges::mismatch(given, picked);
      theirs != given.end() && ours != picked.end()) {
    const size_t index = theirs - given.begin();
    return Differs(
        fmt::format("token {} of the reply is {}, and the sampler picks {}", index, *theirs, *ours),
        index);
  }
  if (found.finish_reason.empty()) {
    return Differs(fmt::format("the reply would go on after its {} tokens", claimed.ids.size()),
                   claimed.ids.size());
  }
  if (found.ids != claimed.ids) {
    return Differs(fmt::format("the reply would end after {} tokens, and has {}", found.ids.size(),
                               claimed.ids.size()),
                   std::min(found.ids.size(), claimed.ids.size()));
  }
  if (found.digest != claimed.digest) {
    return Differs("the tokens agree, but their logits give the digest " + found.digest);
  }
  if (found.finish_reason != claimed.finish_reason) {
    return Differs("finish_reason would be " + found.finish_reason);
  }
  if (found.text != claimed.text) return Differs("text is not what the tokens spell");
  if (found.reasoning != claimed.reasoning)
    return Differs("reasoning is not what the tokens spell");
  if (picked != given) return Differs("lookahead_ids has tokens that would not be picked");
  v1::ReplayResponse verdict;
  verdict.set_holds(true);
  return verdict;
}

}  // namespace reprise
