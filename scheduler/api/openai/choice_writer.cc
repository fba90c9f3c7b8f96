#include "scheduler/api/openai/choice_writer.h"

#include <utility>

namespace reprise::openai {

void ChoiceWriter::Add(const v1::GenerateResponse& message) {
  if (message.has_start()) Add(message.start());
  if (message.has_scores()) Add(message.scores());
  if (message.has_delta()) Add(message.delta());
}

void ChoiceWriter::Add(const v1::Start& start) {
  for (const int32_t id : start.prompt_token_ids()) prompt_token_ids_.Add(std::to_string(id));
  if (!shape_.echo) return;
  unwritten_.text = start.prompt();
  unwritten_.bytes = start.prompt().size();
  if (shape_.logprobs) logprobs_.Echo(start.prompt());
}

void ChoiceWriter::Add(const v1::PromptScores& scores) {
  if (shape_.echo && shape_.logprobs) logprobs_.Add(scores);
  if (shape_.prompt_logprobs) AddPromptLogprobs(scores, *shape_.prompt_logprobs, prompt_logprobs_);
}

void ChoiceWriter::Add(const v1::Delta& delta) {
  for (const int32_t id : delta.token_ids()) {
    token_ids_.Add(std::to_string(id));
    if (shape_.token_ids) unwritten_.token_ids.Add(std::to_string(id));
  }
  tokens_ += delta.token_ids_size();
  unwritten_.text += delta.text();
  unwritten_.reasoning += delta.reasoning();
  unwritten_.bytes += delta.text().size() + delta.reasoning().size();
  std::vector<v1::ToolCallDelta>& calls = unwritten_.tool_calls;
  for (const v1::ToolCallDelta& piece : delta.tool_calls()) {
    unwritten_.bytes += piece.ByteSizeLong();
    if (calls.empty() || calls.back().index() != piece.index()) {
      calls.push_back(piece);
    } else {
      calls.back().mutable_arguments()->append(piece.arguments());
    }
  }
  logprobs_.Add(delta);
}

bool ChoiceWriter::has_news() const {
  return unwritten_.bytes > 0 || !unwritten_.token_ids.empty() || logprobs_.has_news();
}

size_t ChoiceWriter::unwritten_bytes() const {
  return unwritten_.bytes + logprobs_.unwritten_bytes() + prompt_token_ids_.bytes() +
         prompt_logprobs_.bytes();
}

void ChoiceWriter::WritePrompt(http::JsonObject& object) {
  if (!prompt_token_ids_.empty())
    object.Add("prompt_token_ids", std::exchange(prompt_token_ids_, {}));
  if (!prompt_logprobs_.empty()) object.Add("prompt_logprobs", std::exchange(prompt_logprobs_, {}));
}

http::JsonObject ChoiceWriter::Write(const std::string& finish_reason) {
  http::JsonObject choice;
  choice.Add("index", index_);
  if (shape_.endpoint == Endpoint::kChat) {
    choice.Add(shape_.stream ? "delta" : "message", WriteMessage());
  } else {
    choice.AddString("text", unwritten_.text);
    WritePrompt(choice);
  }
  if (shape_.token_ids) choice.Add("token_ids", unwritten_.token_ids);
  const auto logprobs = logprobs_.Write(/*is_last=*/!finish_reason.empty());
  logprobs ? choice.Add("logprobs", *logprobs) : choice.Add("logprobs", "null");
  choice.Add("finish_reason", finish_reason.empty() ? "null" : http::Quote(finish_reason));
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
  http::JsonList calls;
  for (const v1::ToolCallDelta& call : unwritten_.tool_calls) calls.Add(WriteCall(call));
  if (!calls.empty()) message.Add("tool_calls", calls);
  return message;
}

// Clients join every string of a call's pieces, so only the first may have its id and name.
std::string ChoiceWriter::WriteCall(const v1::ToolCallDelta& call) const {
  http::JsonObject written;
  http::JsonObject function;
  if (shape_.stream) written.Add("index", call.index());
  if (!call.name().empty()) {
    written.AddString("id", call.id()).AddString("type", "function");
    function.AddString("name", call.name());
  }
  return written.Add("function", function.AddString("arguments", call.arguments())).text();
}

}  // namespace reprise::openai
