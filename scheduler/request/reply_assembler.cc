#include "scheduler/request/reply_assembler.h"

#include <algorithm>
#include <utility>

#include "scheduler/request/token_evidence.h"

namespace reprise {
namespace {

// A reply that is still nothing but white space by then is taken for an answer. Otherwise it could
// run to the end of the context, past a stop string in its first token.
constexpr size_t kMostOpeningTokens = 32;

}  // namespace

ReplyAssembler::ReplyAssembler(const ReplyReading& reading,
                               const v1::WorkerGenerateRequest& resolved, const ServedModel& model,
                               ReplyParser parser)
    : tokenizer_(model.tokenizer()),
      max_tokens_(resolved.max_tokens()),
      min_tokens_(resolved.min_tokens()),
      shows_special_tokens_(!reading.skip_special_tokens),
      wants_logprobs_(resolved.has_top_logprobs()),
      stop_ids_(resolved.stop_token_ids().begin(), resolved.stop_token_ids().end()),
      stops_at_reasoning_end_(std::ranges::count(reading.stop, parser.splitter.closing_mark()) > 0),
      is_opening_(!reading.stop.empty()),
      stop_matcher_(reading.stop),
      parser_(std::move(parser)) {
  if (max_tokens_ == 0) end_ = End::kLength;
  if (tokenizer_ == nullptr) return;
  decoder_.emplace(*tokenizer_, /*keep_special=*/true);
  if (reading.continues_text) decoder_->ContinueText();
}

void ReplyAssembler::Append(const v1::GeneratedToken& token, v1::Delta& delta) {
  REPRISE_CHECK(!complete());
  ids_.push_back(token.id());
  if (!is_opening_) return Give(token, ids_.size(), delta);

  opening_tokens_.push_back(token);
  if (!IsHidden(token.id())) opening_text_ += tokenizer_->Bytes(token.id());
  const Match opens = parser_.splitter.OpensReasoning(opening_text_);
  const bool is_last = EndAt(token.id(), ids_.size()).has_value();
  if (opens == Match::kTooSoon && !is_last && ids_.size() < kMostOpeningTokens) {
    return;
  }
  is_opening_ = false;
  if (opens != Match::kYes) parser_.splitter.RuleOutReasoning();
  size_t given = 0;
  for (const v1::GeneratedToken& held : std::exchange(opening_tokens_, {})) {
    complete() ? lookahead_.push_back(held.id()) : Give(held, ++given, delta);
  }
  ids_.resize(given);
}

std::optional<ReplyAssembler::End> ReplyAssembler::EndAt(TokenId id, size_t count) const {
  if (std::ranges::count(stop_ids_, id) > 0) return End::kStopId;
  if (std::cmp_equal(count, max_tokens_)) return End::kLength;
  return std::nullopt;
}

bool ReplyAssembler::IsHidden(TokenId id) const {
  return std::ranges::count(stop_ids_, id) > 0 ||
         (!shows_special_tokens_ && tokenizer_->IsSpecial(id) &&
          !parser_.IsMark(tokenizer_->Bytes(id)));
}

void ReplyAssembler::Give(const v1::GeneratedToken& token, size_t count, v1::Delta& delta) {
  const TokenId id = token.id();
  delta.add_token_ids(id);
  AddToDigest(token, digest_);
  end_ = EndAt(id, count);
  if (wants_logprobs_) {
    v1::TokenLogprobs& entry = *delta.add_logprobs();
    DescribeLogprobs(token, tokenizer_, entry);
    entry.set_hidden(tokenizer_ == nullptr || IsHidden(id));
  }
  if (decoder_) AppendText(id, count, delta);
}

std::string ReplyAssembler::CutAnswer(TokenId id, size_t count, std::string& reasoning) {
  ReasoningSplitter& splitter = parser_.splitter;
  const bool may_stop = std::cmp_greater(count, min_tokens_);
  stop_matcher_.set_may_stop(may_stop);
  const bool is_shown = !IsHidden(id);
  std::string shown;
  if (!is_shown && end_ != End::kStopId && splitter.is_in_answer()) {
    shown = stop_matcher_.PushHidden(tokenizer_->Bytes(id));
  }
  std::string decoded = is_shown ? decoder_->Push(id) : std::string();
  if (complete()) decoded += decoder_->Finish();
  const bool was_in_reasoning = splitter.is_in_reasoning();
  const bool had_closed_reasoning = splitter.has_closed_reasoning();
  std::string answer = splitter.Feed(decoded, reasoning);
  if (complete()) answer += splitter.Finish(reasoning);
  reasoning_tokens_ += was_in_reasoning && splitter.is_in_reasoning() && is_shown;
  if (stops_at_reasoning_end_ && may_stop &&
      splitter.has_closed_reasoning() != had_closed_reasoning) {
    end_ = End::kStopString;
    stop_string_ = splitter.closing_mark();
    return "";
  }
  shown += stop_matcher_.Push(answer);
  if (stop_matcher_.stopped()) {
    end_ = End::kStopString;
    stop_string_ = stop_matcher_.stop();
  } else if (complete()) {
    shown += stop_matcher_.Finish();
  }
  return shown;
}

void ReplyAssembler::AppendText(TokenId id, size_t count, v1::Delta& delta) {
  std::string reasoning;
  const std::string answer = CutAnswer(id, count, reasoning);
  delta.mutable_reasoning()->append(reasoning);
  reasoning_ += reasoning;
  answer_ += answer;
  AnswerParts parts;
  parser_.answer.Feed(answer, parts);
  if (complete()) parser_.answer.Finish(parts);

  text_ += parts.text;
  delta.mutable_text()->append(parts.text);
  auto& pieces = *delta.mutable_tool_calls();
  for (CallPiece& call : parts.calls) {
    if (pieces.empty() || pieces.rbegin()->index() != call.index) {
      v1::ToolCallDelta& piece = *pieces.Add();
      piece.set_index(call.index);
      piece.set_id(std::move(call.id));
      piece.set_name(std::move(call.name));
    }
    pieces.rbegin()->mutable_arguments()->append(call.arguments);
  }
}

ReplyOutcome ReplyAssembler::Finish(v1::Finish& finish) {
  finish.set_reason(end_ == End::kLength               ? "length"
                    : parser_.answer.whole_calls() > 0 ? "tool_calls"
                                                       : "stop");
  finish.set_completion_tokens(static_cast<int>(ids_.size()));
  finish.set_reasoning_tokens(reasoning_tokens_);
  finish.set_stop_string(stop_string_);
  finish.set_digest(ToHex(digest_.Finish()));
  const char* const reason = end_ == End::kLength ? "length" : "stop";
  return {.ids = ids_,
          .lookahead = std::move(lookahead_),
          .reasoning = std::move(reasoning_),
          .text = std::move(answer_),
          .finish_reason = complete() ? reason : "",
          .digest = finish.digest()};
}

}  // namespace reprise
