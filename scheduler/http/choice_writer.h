#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "reprise/v1/inference.pb.h"
#include "scheduler/http/completion_request.h"
#include "scheduler/http/json_text.h"

namespace reprise::http {

// Gathers one choice's deltas, and writes them as an entry of OpenAI's `choices`: after each delta
// in a stream, or once at the end.
class ChoiceWriter {
 public:
  ChoiceWriter(const ReplyShape& shape, int index) : shape_(shape), index_(index) {}

  void Add(const v1::Delta& delta);

  // Roughly how much there is to write; 0 if nothing.
  size_t unwritten_bytes() const;

  // Writes what has been added since the last call. `finish_reason` is empty before the end.
  JsonObject Write(const std::string& finish_reason);

  // Of the whole choice.
  const JsonList& token_ids() const { return token_ids_; }

 private:
  struct Unwritten {
    std::string text;
    std::string reasoning;
    JsonList tool_calls;
    JsonList logprobs;  // A chat has objects here; a completion, numbers and the three lists below.
    JsonList tokens;
    JsonList top_logprobs;
    JsonList text_offsets;
  };

  void AddCompletionLogprobs(const v1::TokenLogprobs& token);
  JsonObject WriteMessage() const;
  std::string WriteLogprobs() const;

  ReplyShape shape_;
  int index_;
  bool is_first_write_ = true;
  int64_t text_offset_ = 0;  // In characters.
  JsonList token_ids_;
  Unwritten unwritten_;
};

}  // namespace reprise::http
