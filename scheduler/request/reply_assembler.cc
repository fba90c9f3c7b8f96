#include "scheduler/request/reply_assembler.h"

#include <algorithm>
#include <bit>

namespace reprise {

ReplyAssembler::ReplyAssembler(const v1::GenerateRequest& request,
                               const v1::WorkerGenerateRequest& resolved, const ServedModel& model,
                               ReplyParser parser)
    : tokenizer_(model.prompts == nullptr ? nullptr : &model.prompts->tokenizer()),
      max_tokens_(resolved.max_tokens()),
      wants_logprobs_(resolved.has_top_logprobs()),
      stop_ids_(resolved.stop_token_ids().begin(), resolved.stop_token_ids().end()),
      stop_matcher_(std::vector<std::string>(request.stop().begin(), request.stop().end())),
      parser_(std::move(parser)) {
  if (tokenizer_ != nullptr) decoder_.emplace(*tokenizer_, /*keep_special=*/true);
}

void ReplyAssembler::Append(const v1::GeneratedToken& token, v1::Delta& delta) {
  REPRISE_CHECK(!complete());
  const TokenId id = token.id();
  ids_.push_back(id);
  delta.add_token_ids(id);
  static_assert(std::endian::native == std::endian::little);
  digest_.Add(std::as_bytes(std::span(&id, 1))).AddInteger(token.logits_hash());

  if (std::ranges::count(stop_ids_, id) > 0) {
    end_ = End::kStopId;
  } else if (std::ssize(ids_) == max_tokens_) {
    end_ = End::kLength;
  }
  if (wants_logprobs_) AppendLogprobs(token, delta);
  if (decoder_) AppendText(Decode(id), delta);
}

std::string ReplyAssembler::Decode(TokenId id) {
  const bool is_silent =
      end_ == End::kStopId || (tokenizer_->IsSpecial(id) && !parser_.IsMark(tokenizer_->Bytes(id)));
  std::string decoded = is_silent ? std::string() : decoder_->Push(id);
  if (complete()) decoded += decoder_->Finish();
  std::string shown = stop_matcher_.Push(decoded);
  if (stop_matcher_.stopped()) {
    end_ = End::kStopString;
  } else if (complete()) {
    shown += stop_matcher_.Finish();
  }
  return shown;
}

void ReplyAssembler::AppendText(std::string_view text, v1::Delta& delta) {
  int index = parser_.calls_made();
  ReplyParts parts;
  parser_.Feed(text, parts);
  if (complete()) parser_.Finish(parts);

  text_ += parts.text;
  delta.mutable_text()->append(parts.text);
  delta.mutable_reasoning()->append(parts.reasoning);
  for (ToolCall& call : parts.tool_calls) {
    v1::ToolCallDelta& piece = *delta.add_tool_calls();
    piece.set_index(index++);
    piece.set_id(std::move(call.id));
    piece.set_name(std::move(call.name));
    piece.set_arguments(std::move(call.arguments));
  }
}

void ReplyAssembler::AppendLogprobs(const v1::GeneratedToken& token, v1::Delta& delta) const {
  const auto describe = [this](auto& entry, TokenId id, float logprob) {
    entry.set_token_id(id);
    entry.set_logprob(logprob);
    if (tokenizer_ != nullptr) entry.set_token_bytes(std::string(tokenizer_->Bytes(id)));
  };
  v1::TokenLogprobs& picked = *delta.add_logprobs();
  describe(picked, token.id(), token.logprob());
  for (int i = 0; i < std::min(token.top_ids_size(), token.top_logprobs_size()); ++i) {
    describe(*picked.add_top(), token.top_ids(i), token.top_logprobs(i));
  }
}

void ReplyAssembler::Finish(v1::Finish& finish) {
  finish.set_reason(end_ == End::kLength       ? "length"
                    : parser_.calls_made() > 0 ? "tool_calls"
                                               : "stop");
  finish.set_completion_tokens(static_cast<int>(ids_.size()));
  finish.set_digest(ToHex(digest_.Finish()));
}

}  // namespace reprise
