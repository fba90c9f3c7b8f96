#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/openai/choice_writer.h"
#include "scheduler/api/openai/completion_request.h"
#include "scheduler/api/shared/reply_writer.h"

namespace reprise::openai {

// Writes a chat or text completion. In a stream, each choice first appears after those before it,
// whichever of them has started.
class CompletionWriter final : public api::ReplyWriter {
 public:
  CompletionWriter(const ReplyShape& shape, int64_t created_unix_seconds);

  std::string Add(int index, const v1::GenerateResponse& message) override;
  size_t held_bytes() const override;
  void CountEachPrompt() override { counts_each_prompt_ = true; }
  http::Response Refusal(const Status& error) const override;
  std::string FailureEvent(const Status& error) override;

 private:
  struct Choice {
    ChoiceWriter writer;
    v1::Finish finish;
    int prompt_tokens = 0;
    int cached_tokens = 0;
  };

  bool is_finished() const { return unfinished_ == 0; }
  std::string WriteChunk(int index);
  std::string WriteWhole();
  http::JsonObject Envelope(const http::JsonList& choices) const;
  http::JsonObject Extension(const Choice& choice) const;
  // Of `count` choices from `first` on.
  http::JsonObject Usage(int first, int count) const;
  int count() const { return static_cast<int>(choices_.size()); }

  ReplyShape shape_;
  int64_t created_;
  v1::Start start_;              // The first choice's.
  std::vector<Choice> choices_;  // Of one prompt after another.
  int opened_ = 0;               // The choices before this one have had a chunk.
  int unfinished_;
  bool counts_each_prompt_ = false;
};

}  // namespace reprise::openai
