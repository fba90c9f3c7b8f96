#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/openai/completion_request.h"
#include "scheduler/api/openai/logprobs_writer.h"

namespace reprise::openai {

// Gathers one choice's deltas, and writes them as an entry of OpenAI's `choices`: after each delta
// in a stream, or once at the end.
class ChoiceWriter {
 public:
  ChoiceWriter(const ReplyShape& shape, int index)
      : shape_(shape), index_(index), logprobs_(shape) {}

  void Add(const v1::GenerateResponse& message);

  // Whether a chunk would say anything.
  bool has_news() const;
  // Roughly how much is kept for later writes.
  size_t unwritten_bytes() const;

  // Writes what has been added since the last call. `finish_reason` is empty before the end.
  http::JsonObject Write(const std::string& finish_reason);

  // Moves what vLLM's options say of the prompt into `object`. Write does so for a completion.
  void WritePrompt(http::JsonObject& object);

  // Of the whole choice.
  const http::JsonList& token_ids() const { return token_ids_; }
  int64_t tokens() const { return tokens_; }

 private:
  struct Unwritten {
    std::string text;
    std::string reasoning;
    std::vector<v1::ToolCallDelta> tool_calls;  // One piece of each.
    http::JsonList token_ids;
    size_t bytes = 0;
  };

  void Add(const v1::Start& start);
  void Add(const v1::PromptScores& scores);
  void Add(const v1::Delta& delta);
  http::JsonObject WriteMessage() const;
  std::string WriteCall(const v1::ToolCallDelta& call) const;

  ReplyShape shape_;
  int index_;
  bool is_first_write_ = true;
  int64_t tokens_ = 0;
  http::JsonList token_ids_;
  http::JsonList prompt_token_ids_;
  http::JsonList prompt_logprobs_;
  Unwritten unwritten_;
  LogprobsWriter logprobs_;
};

}  // namespace reprise::openai
