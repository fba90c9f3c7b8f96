#include "scheduler/http/completion_writer.h"

namespace reprise::http {

std::string Event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

CompletionWriter::CompletionWriter(const ReplyShape& shape, int64_t created_unix_seconds)
    : shape_(shape), created_(created_unix_seconds), unfinished_(shape.choices) {
  for (int index = 0; index < shape.choices; ++index) choices_.push_back({{shape, index}});
}

std::string CompletionWriter::Add(int index, const v1::GenerateResponse& message) {
  Choice& choice = choices_[index];
  if (message.has_finish()) {
    choice.finish = message.finish();
    --unfinished_;
    if (shape_.stream) return WriteLastChunks(choice);
    return is_finished() ? WriteWhole() : "";
  }
  if (message.has_start() && index == 0) start_ = message.start();
  choice.writer.Add(message.delta());
  // A chat's stream opens with the role.
  const bool has_news = message.has_start() ? shape_.endpoint == Endpoint::kChat
                                            : choice.writer.unwritten_bytes() > 0;
  return shape_.stream && has_news ? Event(Chunk(choice.writer.Write("")).text()) : "";
}

size_t CompletionWriter::held_bytes() const {
  size_t bytes = 0;
  for (const Choice& choice : choices_) bytes += choice.writer.unwritten_bytes();
  return bytes;
}

std::string CompletionWriter::WriteLastChunks(Choice& choice) {
  const JsonObject extension = Extension(choice);
  JsonObject written = choice.writer.Write(choice.finish.reason());
  if (shape_.choices > 1) written.Add("reprise", extension);
  std::string events = Event(Chunk(written).Add("reprise", extension).text());
  if (!is_finished()) return events;
  if (shape_.include_usage) events += Event(Envelope({}).Add("usage", Usage()).text());
  return events + Event("[DONE]");
}

std::string CompletionWriter::WriteWhole() {
  JsonList choices;
  for (Choice& choice : choices_) {
    JsonObject written = choice.writer.Write(choice.finish.reason());
    if (shape_.choices > 1) written.Add("reprise", Extension(choice));
    choices.Add(written.text());
  }
  JsonObject whole = Envelope(choices);
  whole.Add("usage", Usage());
  if (shape_.choices == 1) whole.Add("reprise", Extension(choices_[0]));
  return whole.text();
}

JsonObject CompletionWriter::Envelope(const JsonList& choices) const {
  const bool is_chat = shape_.endpoint == Endpoint::kChat;
  const std::string_view chat_object = shape_.stream ? "chat.completion.chunk" : "chat.completion";
  JsonObject envelope;
  envelope.AddString("id", (is_chat ? "chatcmpl-" : "cmpl-") + start_.request_id())
      .AddString("object", is_chat ? chat_object : "text_completion")
      .Add("created", created_)
      .AddString("model", start_.model())
      .AddString("system_fingerprint", start_.fingerprint())
      .Add("choices", choices);
  return envelope;
}

JsonObject CompletionWriter::Chunk(const JsonObject& choice) const {
  JsonObject chunk = Envelope(JsonList().Add(choice.text()));
  if (shape_.include_usage) chunk.Add("usage", "null");
  return chunk;
}

JsonObject CompletionWriter::Extension(const Choice& choice) const {
  return JsonObject()
      .AddString("digest", choice.finish.digest())
      .AddString("worker", choice.finish.worker())
      .Add("seed", start_.seed())
      .Add("token_ids", choice.writer.token_ids());
}

// As at OpenAI, the prompt counts once however many choices there are.
JsonObject CompletionWriter::Usage() const {
  int64_t completion_tokens = 0;
  for (const Choice& choice : choices_) completion_tokens += choice.finish.completion_tokens();
  return JsonObject()
      .Add("prompt_tokens", start_.prompt_tokens())
      .Add("completion_tokens", completion_tokens)
      .Add("total_tokens", start_.prompt_tokens() + completion_tokens)
      .Add("prompt_tokens_details", JsonObject().Add("cached_tokens", start_.cached_tokens()));
}

}  // namespace reprise::http
