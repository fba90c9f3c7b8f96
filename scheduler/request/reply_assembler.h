#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/sha256.h"
#include "common/base/token.h"
#include "common/reply/reply_parser.h"
#include "common/text/stop_matcher.h"
#include "common/text/stream_decoder.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/fleet/served_model.h"
#include "scheduler/receipts/receipt.h"

namespace reprise {

// Turns a worker's tokens into what the client sees: text, reasoning, tool calls,
// log-probabilities, the reason that the reply ended, and its digest. The result is the same
// however the tokens are divided among messages and workers. Not thread-safe.
//
// Stop strings bind the answer, which is all that follows the reasoning, calls included. The one
// exception is the mark that closes the reasoning, given alone, which can mean nothing else.
class ReplyAssembler {
 public:
  // `parser` reads as `reading` says. `model` must outlive the assembler.
  ReplyAssembler(const ReplyReading& reading, const v1::WorkerGenerateRequest& resolved,
                 const ServedModel& model, ReplyParser parser);

  // Adds to `delta` what `token` brings. The reply must not be complete. With stop strings,
  // the first tokens wait until it is known whether they open the reasoning.
  void Append(const v1::GeneratedToken& token, v1::Delta& delta);

  bool complete() const { return end_.has_value(); }
  // Whether it ended where the worker cannot know that it has.
  bool ended_at_stop_string() const { return end_ == End::kStopString; }
  // Of a reply that is not complete, these include tokens that wait.
  const std::vector<TokenId>& ids() const { return ids_; }
  // All the `text` of the deltas so far.
  const std::string& text() const { return text_; }

  // Sets the reason, the counts and the digest, and returns what a receipt says of the reply. Call
  // it once.
  ReplyOutcome Finish(v1::Finish& finish);

 private:
  enum class End { kStopId, kStopString, kLength };

  // `count` is the length of the reply with that token.
  std::optional<End> EndAt(TokenId id, size_t count) const;
  void Give(const v1::GeneratedToken& token, size_t count, v1::Delta& delta);
  // Whether the text of `id` is left out of the reply.
  bool IsHidden(TokenId id) const;
  void AppendText(TokenId id, size_t count, v1::Delta& delta);
  // Appends the reasoning that `id` brings, and returns what it lets through of the answer.
  std::string CutAnswer(TokenId id, size_t count, std::string& reasoning);

  const Tokenizer* const tokenizer_;  // Null if the model has none.
  const int max_tokens_;
  const int min_tokens_;
  const bool shows_special_tokens_;
  const bool wants_logprobs_;
  const std::vector<TokenId> stop_ids_;
  const bool stops_at_reasoning_end_;

  bool is_opening_;
  std::vector<v1::GeneratedToken> opening_tokens_;
  std::string opening_text_;

  std::optional<StreamDecoder> decoder_;
  StopMatcher stop_matcher_;
  ReplyParser parser_;
  Sha256 digest_;
  std::vector<TokenId> ids_;
  std::vector<TokenId> lookahead_;
  std::string reasoning_;
  std::string answer_;  // With its calls.
  std::string text_;
  int reasoning_tokens_ = 0;  // Between the marks.
  std::string stop_string_;
  std::optional<End> end_;
};

}  // namespace reprise
