#include "scheduler/request/receipt_check.h"

#include <algorithm>

#include "common/base/fault.h"
#include "scheduler/fleet/served_model.h"

namespace reprise {

StatusOr<v1::GenerateRequest> ReceiptCheck::Read() {
  ASSIGN_OR_RETURN(receipt_, ReadReceipt(std::exchange(text_, {})));
  v1::GenerateRequest request;
  request.set_model(receipt_.model);
  request.set_fingerprint(receipt_.fingerprint);
  request.mutable_tokens()->mutable_ids()->Swap(receipt_.request.mutable_prompt());
  request.mutable_stop()->Assign(receipt_.reading.stop.begin(), receipt_.reading.stop.end());
  request.set_bypass_cache(true);
  const v1::ResolvedSampling& stated = receipt_.request.sampling();
  v1::Sampling& sampling = *request.mutable_sampling();
  sampling.set_temperature(stated.temperature());
  sampling.set_top_k(stated.top_k());
  sampling.set_top_p(stated.top_p());
  sampling.set_min_p(stated.min_p());
  sampling.set_repetition_penalty(stated.repetition_penalty());
  sampling.set_presence_penalty(stated.presence_penalty());
  sampling.set_frequency_penalty(stated.frequency_penalty());
  sampling.set_seed(stated.seed());
  *sampling.mutable_logit_bias() = stated.logit_bias();
  request.set_choice_index(stated.choice_index());
  return request;
}

// The same model or adapter may go by another name here. The fingerprint is what identifies it.
StatusOr<Target> ReceiptCheck::Select(const RequestPath& path, Fleet::Selector selector) const {
  StatusOr<Target> target = path.Select(selector);
  if (target.ok()) return target;
  for (const Target& other : path.fleet.Targets()) {
    if (other.fingerprint == receipt_.fingerprint && other.IsOpenTo(*selector.limited_by)) {
      selector.model = other.name;
      return path.Select(selector);
    }
  }
  if (!absl::IsNotFound(target.status()) || !receipt_.adapter_hash.empty()) return target;
  // For an error that names the fingerprint, since the name would not have mattered.
  selector.model = {};
  return path.Select(selector);
}

// The worker checks the ranges of what is added here.
Status ReceiptCheck::Complete(const Target& target, v1::WorkerGenerateRequest& resolved) const {
  if (receipt_.adapter_hash != target.adapter) {
    return BadField("adapter", "is not the one that has the receipt's fingerprint");
  }
  const v1::WorkerGenerateRequest& stated = receipt_.request;
  resolved.set_max_tokens(stated.max_tokens());
  resolved.set_min_tokens(stated.min_tokens());
  *resolved.mutable_stop_token_ids() = stated.stop_token_ids();
  resolved.set_grammar(stated.grammar());
  if (stated.has_thinking_budget()) *resolved.mutable_thinking_budget() = stated.thinking_budget();

  resolved.set_check_from(0);
  for (const TokenId id : receipt_.reply.Picks()) {
    // An id that the model lacks differs from any pick, and no row need follow it.
    const bool is_known = id < target.model->vocabulary;
    resolved.add_generated(is_known ? id : 0);
    if (!is_known || resolved.generated_size() == stated.max_tokens()) break;
  }
  const int tokens = resolved.prompt_size() + resolved.generated_size();
  if (tokens <= target.max_context) return OkStatus();
  return InvalidArgument("the prompt and the reply have {} tokens, and the context holds {}",
                         tokens, target.max_context);
}

ReplyParser ReceiptCheck::MakeParser() const {
  const ReplyReading& reading = receipt_.reading;
  ReplyParser parser = {.splitter = {reading.format, reading.start, reading.keeps_space}};
  // Only its marks matter, which are special tokens that stay in the text.
  if (reading.format.calls != nullptr) parser.answer = AnswerParser(*reading.format.calls, {}, {});
  return parser;
}

}  // namespace reprise
