#include "scheduler/api/openai/completion_writer.h"

#include "scheduler/api/http/event_stream.h"
#include "scheduler/api/openai/errors.h"

namespace reprise::openai {

CompletionWriter::CompletionWriter(const ReplyShape& shape, int64_t created_unix_seconds)
    : shape_(shape), created_(created_unix_seconds), unfinished_(shape.prompts * shape.choices) {
  for (int index = 0; index < unfinished_; ++index) choices_.push_back({{shape, index}});
}

std::string CompletionWriter::Add(int index, const v1::GenerateResponse& message) {
  Choice& choice = choices_[index];
  if (message.has_start()) {
    if (index == 0) start_ = message.start();
    choice.prompt_tokens = message.start().prompt_tokens();
    choice.cached_tokens = message.start().cached_tokens();
  }
  choice.writer.Add(message);
  if (message.has_finish()) {
    choice.finish = message.finish();
    --unfinished_;
  }
  if (!shape_.stream) return is_finished() ? WriteWhole() : "";
  // A chat's stream opens with the role.
  const bool opens_chat = shape_.endpoint == Endpoint::kChat && index >= opened_;
  if (!opens_chat && !message.has_finish() && !choice.writer.has_news()) return "";

  // Clients list the choices as they first appear, and then look them up by index.
  std::string events;
  while (opened_ < index) events += WriteChunk(opened_);
  events += WriteChunk(index);
  if (!is_finished()) return events;
  if (shape_.include_usage) {
    events += http::Event(Envelope({}).Add("usage", Usage(0, count())).text());
  }
  return events + http::Event("[DONE]");
}

size_t CompletionWriter::held_bytes() const {
  size_t bytes = 0;
  for (const Choice& choice : choices_) bytes += choice.writer.unwritten_bytes();
  return bytes;
}

http::Response CompletionWriter::Refusal(const Status& error) const { return ErrorResponse(error); }

std::string CompletionWriter::FailureEvent(const Status& error) {
  return http::Event(ErrorResponse(error).body);
}

std::string CompletionWriter::WriteChunk(int index) {
  Choice& choice = choices_[index];
  const bool is_first = index == opened_;
  const bool is_last = !choice.finish.reason().empty();
  if (is_first) ++opened_;
  http::JsonObject written = choice.writer.Write(choice.finish.reason());
  if (is_last && count() > 1) written.Add("reprise", Extension(choice));
  http::JsonObject chunk = Envelope(http::JsonList().Add(written));
  if (index == 0) choice.writer.WritePrompt(chunk);
  if (shape_.continuous_usage) {
    chunk.Add("usage", Usage(index, 1));
  } else if (shape_.include_usage) {
    chunk.Add("usage", "null");
  }
  // A stream may be cut, so what it takes to ask again comes first.
  if (is_first || is_last)
    chunk.Add("reprise", is_last ? Extension(choice) : api::Extension(start_));
  return http::Event(chunk.text());
}

std::string CompletionWriter::WriteWhole() {
  http::JsonList choices;
  for (Choice& choice : choices_) {
    http::JsonObject written = choice.writer.Write(choice.finish.reason());
    if (count() > 1) written.Add("reprise", Extension(choice));
    choices.Add(written);
  }
  http::JsonObject whole = Envelope(choices);
  choices_[0].writer.WritePrompt(whole);
  whole.Add("usage", Usage(0, count()));
  if (count() == 1) whole.Add("reprise", Extension(choices_[0]));
  return whole.text();
}

http::JsonObject CompletionWriter::Envelope(const http::JsonList& choices) const {
  const bool is_chat = shape_.endpoint == Endpoint::kChat;
  const std::string_view chat_object = shape_.stream ? "chat.completion.chunk" : "chat.completion";
  http::JsonObject envelope;
  envelope.AddString("id", (is_chat ? "chatcmpl-" : "cmpl-") + start_.request_id())
      .AddString("object", is_chat ? chat_object : "text_completion")
      .Add("created", created_)
      .AddString("model", start_.model())
      .AddString("system_fingerprint", start_.fingerprint())
      .Add("choices", choices);
  return envelope;
}

http::JsonObject CompletionWriter::Extension(const Choice& choice) const {
  return api::Extension(start_, choice.finish, choice.writer.token_ids());
}

// As at OpenAI, the prompt counts once for all the choices that share it.
http::JsonObject CompletionWriter::Usage(int first, int count) const {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
  int64_t reasoning_tokens = 0;
  for (int index = first; index < first + count; ++index) {
    const int leader = index - index % shape_.choices;
    const bool is_new_prompt = index == first || index == leader;
    if (is_new_prompt || counts_each_prompt_) prompt_tokens += choices_[leader].prompt_tokens;
    if (is_new_prompt) cached_tokens += choices_[leader].cached_tokens;
    completion_tokens += choices_[index].writer.tokens();
    reasoning_tokens += choices_[index].finish.reasoning_tokens();
  }
  return http::JsonObject()
      .Add("prompt_tokens", prompt_tokens)
      .Add("completion_tokens", completion_tokens)
      .Add("total_tokens", prompt_tokens + completion_tokens)
      .Add("prompt_tokens_details", http::JsonObject().Add("cached_tokens", cached_tokens))
      .Add("completion_tokens_details",
           http::JsonObject().Add("reasoning_tokens", reasoning_tokens));
}

}  // namespace reprise::openai
