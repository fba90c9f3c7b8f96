#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/openai/choice_writer.h"
#include "scheduler/api/openai/completion_request.h"

namespace reprise::openai {

// Turns the messages of a request's choices into OpenAI's answer: one JSON object, or server-sent
// events. The first choice starts before any other. In a stream, each choice first appears after
// those before it, whichever of them has started.
class CompletionWriter {
 public:
  CompletionWriter(const ReplyShape& shape, int64_t created_unix_seconds);

  // Returns the text that `message` lets out. Without `stream` there is none until the last.
  std::string Add(int index, const v1::GenerateResponse& message);

  // For choices that each compute the prompt.
  void CountEachPrompt() { counts_each_prompt_ = true; }

  bool is_finished() const { return unfinished_ == 0; }
  // How much is being kept for the end.
  size_t held_bytes() const;

 private:
  struct Choice {
    ChoiceWriter writer;
    v1::Finish finish;
  };

  std::string WriteChunk(int index);
  std::string WriteWhole();
  http::JsonObject Envelope(const http::JsonList& choices) const;
  // What the service chose for the request, and takes back to give the same answer.
  http::JsonObject Inputs() const;
  http::JsonObject Extension(const Choice& choice) const;
  http::JsonObject Usage(std::span<const Choice> choices) const;

  ReplyShape shape_;
  int64_t created_;
  v1::Start start_;  // The first choice's.
  std::vector<Choice> choices_;
  int opened_ = 0;  // The choices before this one have had a chunk.
  int unfinished_;
  bool counts_each_prompt_ = false;
};

}  // namespace reprise::openai
