#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>

#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/openai/completion_request.h"

namespace reprise::openai {

// Gathers the log-probabilities of one choice, and writes them in its endpoint's form. What the
// writes add up to does not depend on when they are made.
class LogprobsWriter {
 public:
  explicit LogprobsWriter(const ReplyShape& shape)
      : endpoint_(shape.endpoint), listed_(shape.logprobs.value_or(0)) {}

  // For a completion that repeats its prompt. These come before any delta.
  void Echo(std::string prompt);
  void Add(const v1::PromptScores& scores);
  void Add(const v1::Delta& delta);

  // Whether Write would give a token.
  bool has_news() const { return !unwritten_.empty() && unwritten_.front().offset <= text_size_; }
  // Roughly, of all that has not been written.
  size_t unwritten_bytes() const { return unwritten_bytes_; }

  // JSON for the tokens since the last call, or null. A stop string may yet cut a completion's text
  // before a token, so until `is_last` a token waits for the text to reach its offset.
  std::string Write(bool is_last);

 private:
  // JSON texts. A chat has `details` alone.
  struct Entry {
    std::string details;
    std::string token;
    std::string logprob;
    int64_t offset = 0;
  };

  // Each returns the token's offset, and moves past it.
  int64_t PlaceInPrompt(const v1::TokenLogprobs& token);
  int64_t PlaceInReply(const v1::TokenLogprobs& token);
  Entry CompletionEntry(const v1::TokenLogprobs& token, int64_t offset) const;
  void Keep(Entry entry);

  Endpoint endpoint_;
  int listed_;  // Of a completion's likeliest tokens.
  std::string prompt_;
  size_t prompt_bytes_placed_ = 0;
  int64_t prompt_size_placed_ = 0;
  std::deque<Entry> unwritten_;
  size_t unwritten_bytes_ = 0;
  int64_t text_size_ = 0;  // In characters, as are offsets.
  // What the tokens spell, before any is cut: whole characters, and the bytes that begin another.
  int64_t spelt_size_ = 0;
  std::string unfinished_;
};

// An entry of vLLM's `prompt_logprobs`: the token, and the `listed` likeliest.
std::string PromptLogprobsEntry(const v1::TokenLogprobs& token, int listed);

}  // namespace reprise::openai
