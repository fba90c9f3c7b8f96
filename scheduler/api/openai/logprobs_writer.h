#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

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
  bool has_news() const { return !ready_.details.empty(); }
  // Roughly, of all that has not been written.
  size_t unwritten_bytes() const { return ready_.bytes + waiting_bytes_; }

  // The tokens since the last call, if there are any. A stop string may yet cut a completion's text
  // before a token, so until `is_last` a token waits for the text to reach its offset.
  std::optional<http::JsonObject> Write(bool is_last);

 private:
  // JSON texts. A chat has `details` alone.
  struct Entry {
    std::string details;
    std::string token;
    std::string logprob;
    int64_t offset = 0;

    size_t bytes() const { return sizeof(Entry) + details.size(); }
  };

  // Entries, as the lists that the answer has them in.
  struct Columns {
    http::JsonList details;
    http::JsonList tokens;
    http::JsonList logprobs;
    http::JsonList offsets;
    size_t bytes = 0;
  };

  // Each returns the token's offset, and moves past it.
  int64_t PlaceInPrompt(const v1::TokenLogprobs& token);
  int64_t PlaceInReply(const v1::TokenLogprobs& token);
  // Overwrites the texts of `entry`, whose memory one token after another can thus use.
  void DescribeForCompletion(const v1::TokenLogprobs& token, Entry& entry);
  void MakeReady(const Entry& entry);
  void ReleaseWaiting(int64_t last_offset);

  Endpoint endpoint_;
  int listed_;  // Of a completion's likeliest tokens.
  std::string prompt_;
  size_t prompt_bytes_placed_ = 0;
  int64_t prompt_size_placed_ = 0;
  Columns ready_;
  std::deque<Entry> waiting_;  // They follow `ready_`, and the text has not reached them.
  size_t waiting_bytes_ = 0;
  std::vector<std::string> names_;  // Quoted. Those taken among one token's likeliest.
  int64_t text_size_ = 0;           // In characters, as are offsets.
  // What the tokens spell, before any is cut: whole characters, and the bytes that begin another.
  int64_t spelt_size_ = 0;
  std::string unfinished_;
};

// Adds to vLLM's `prompt_logprobs` an entry for each token: it, and the `listed` likeliest.
void AddPromptLogprobs(const v1::PromptScores& scores, int listed, http::JsonList& entries);

}  // namespace reprise::openai
