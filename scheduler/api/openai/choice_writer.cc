#include "scheduler/api/openai/choice_writer.h"

namespace reprise::openai {

void ChoiceWriter::Add(const v1::Delta& delta) {
  for (const int32_t id : delta.token_ids()) token_ids_.Add(std::to_string(id));
  tokens_ += delta.token_ids_size();
  unwritten_.text += delta.text();
  unwritten_.reasoning += delta.reasoning();
  for (const v1::ToolCallDelta& call : delta.tool_calls()) {
    http::JsonObject written;
    if (shape_.stream) written.Add("index", call.index());
    written.AddString("id", call.id())
        .AddString("type", "function")
        .Add("function", http::JsonObject()
                             .AddString("name", call.name())
                             .AddString("arguments", call.arguments()));
    unwritten_.tool_calls.Add(written.text());
  }
  logprobs_.Add(delta);
}

bool ChoiceWriter::has_news() const { return unwritten_.bytes() > 0 || logprobs_.has_news(); }

size_t ChoiceWriter::unwritten_bytes() const {
  return unwritten_.bytes() + logprobs_.unwritten_bytes();
}

http::JsonObject ChoiceWriter::Write(const std::string& finish_reason) {
  http::JsonObject choice;
  choice.Add("index", index_);
  if (shape_.endpoint == Endpoint::kChat) {
    choice.Add(shape_.stream ? "delta" : "message", WriteMessage());
  } else {
    choice.AddString("text", unwritten_.text);
  }
  choice.Add("logprobs", logprobs_.Write(/*is_last=*/!finish_reason.empty()))
      .Add("finish_reason", finish_reason.empty() ? "null" : http::Quote(finish_reason));
  unwritten_ = {};
  is_first_write_ = false;
  return choice;
}

http::JsonObject ChoiceWriter::WriteMessage() const {
  http::JsonObject message;
  if (is_first_write_) message.AddString("role", "assistant");
  if (is_first_write_ || !unwritten_.text.empty()) {
    const bool only_calls = unwritten_.text.empty() && !unwritten_.tool_calls.empty();
    message.Add("content", only_calls ? "null" : http::Quote(unwritten_.text));
  }
  if (!unwritten_.reasoning.empty()) message.AddString("reasoning_content", unwritten_.reasoning);
  if (!unwritten_.tool_calls.empty()) message.Add("tool_calls", unwritten_.tool_calls);
  return message;
}

}  // namespace reprise::openai
