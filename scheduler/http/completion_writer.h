#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "reprise/v1/inference.pb.h"
#include "scheduler/http/choice_writer.h"
#include "scheduler/http/completion_request.h"
#include "scheduler/http/json_text.h"

namespace reprise::http {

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
  JsonObject Envelope(const JsonList& choices) const;
  // What the service chose for the request, and takes back to give the same answer.
  JsonObject Inputs() const;
  JsonObject Extension(const Choice& choice) const;
  JsonObject Usage(std::span<const Choice> choices) const;

  ReplyShape shape_;
  int64_t created_;
  v1::Start start_;  // The first choice's.
  std::vector<Choice> choices_;
  int opened_ = 0;  // The choices before this one have had a chunk.
  int unfinished_;
  bool counts_each_prompt_ = false;
};

// One server-sent event.
std::string Event(std::string_view data);

}  // namespace reprise::http
