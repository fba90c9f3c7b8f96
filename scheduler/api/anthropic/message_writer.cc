#include "scheduler/api/anthropic/message_writer.h"

#include <algorithm>

#include "scheduler/api/anthropic/errors.h"
#include "scheduler/api/http/event_stream.h"

namespace reprise::anthropic {
namespace {

using http::JsonObject;

std::string Event(std::string_view type, JsonObject fields) {
  return http::Event(type, fields.AddString("type", type).text());
}

}  // namespace

http::Headers MessageWriter::HeadersOf(const std::string& request_id) const {
  http::Headers headers = BlockWriter::HeadersOf(request_id);
  headers.emplace_back("Request-Id", request_id);
  return headers;
}

http::Response MessageWriter::Refusal(const Status& error) const { return ErrorResponse(error); }

std::string MessageWriter::FailureEvent(const Status& error) {
  return http::Event("error", ErrorResponse(error).body);
}

std::string MessageWriter::StartEvents() {
  return Event("message_start",
               JsonObject().Add("message", Message().Add("reprise", api::Extension(start()))));
}

std::string MessageWriter::OpenEvents() {
  return Event("content_block_start", JsonObject()
                                          .Add("index", blocks().size() - 1)
                                          .Add("content_block", Content(blocks().back())));
}

std::string MessageWriter::PieceEvents(std::string_view piece) {
  const Kind kind = blocks().back().kind;
  if (kind == Kind::kCall) return DeltaEvent("input_json_delta", "partial_json", piece);
  if (kind == Kind::kText) return DeltaEvent("text_delta", "text", piece);
  // An empty delta still keeps a proxy from taking the stream for dead.
  return DeltaEvent("thinking_delta", "thinking", omits_thinking_ ? "" : piece);
}

std::string MessageWriter::CloseEvents(bool /*is_last*/) {
  const Block& block = blocks().back();
  if (FailsTheStream(block)) return "";
  const std::string signature = block.kind == Kind::kReasoning
                                    ? DeltaEvent("signature_delta", "signature", Signature(block))
                                    : "";
  return signature + Event("content_block_stop", JsonObject().Add("index", blocks().size() - 1));
}

// Clients make what they can of unfinished arguments, and only `max_tokens` warns them not to.
bool MessageWriter::FailsTheStream(const Block& block) const {
  return finish().reason() != "length" && block.IsBrokenCall();
}

std::string MessageWriter::FinishEvents() {
  if (std::ranges::any_of(blocks(), [this](const Block& block) { return FailsTheStream(block); })) {
    return FailureEvent(Internal("the model did not finish a tool call's arguments as valid JSON"));
  }
  return Event("message_delta", JsonObject().Add("delta", Ending()).Add("usage", Usage())) +
         Event("message_stop", JsonObject().Add("reprise", WholeExtension()));
}

std::string MessageWriter::Whole() const {
  return Message().Add("reprise", WholeExtension()).text();
}

std::string MessageWriter::DeltaEvent(std::string_view type, std::string_view name,
                                      std::string_view text) const {
  return Event("content_block_delta",
               JsonObject()
                   .Add("index", blocks().size() - 1)
                   .Add("delta", JsonObject().AddString("type", type).AddString(name, text)));
}

JsonObject MessageWriter::Content(const Block& block) const {
  JsonObject content;
  if (block.kind == Kind::kText) {
    return content.AddString("type", "text").AddString("text", block.text);
  }
  if (block.kind == Kind::kReasoning) {
    return content.AddString("type", "thinking")
        .AddString("thinking", omits_thinking_ ? "" : block.text)
        .AddString("signature", block.text.empty() ? "" : Signature(block));
  }
  // `input` must be an object even if the call is broken, and must not pass for a whole one then.
  const std::string input =
      block.IsBrokenCall() ? JsonObject().AddString("INVALID_JSON", block.text).text() : block.text;
  return content.AddString("type", "tool_use")
      .AddString("id", block.call_id)
      .AddString("name", block.name)
      .Add("input", input.empty() ? "{}" : input);
}

// It is never empty, since some clients drop a block that is not signed.
std::string MessageWriter::Signature(const Block& block) const {
  return api::PackReasoning(omits_thinking_ ? block.text : "");
}

JsonObject MessageWriter::Message() const {
  http::JsonList content;
  for (const Block& block : blocks()) content.Add(Content(block).text());
  return Ending()
      .AddString("id", "msg_" + start().request_id())
      .AddString("type", "message")
      .AddString("role", "assistant")
      .AddString("model", start().model())
      .AddString("system_fingerprint", start().fingerprint())
      .Add("content", content)
      .Add("usage", Usage());
}

JsonObject MessageWriter::Ending() const {
  const std::string_view reason = StopReason();
  return JsonObject()
      .Add("stop_reason", reason.empty() ? "null" : http::Quote(reason))
      .Add("stop_sequence",
           reason == "stop_sequence" ? http::Quote(finish().stop_string()) : "null");
}

std::string_view MessageWriter::StopReason() const {
  if (finish().reason().empty()) return "";
  if (finish().reason() == "tool_calls") return "tool_use";
  if (finish().reason() == "length") {
    return finish().completion_tokens() < max_tokens_ ? "model_context_window_exceeded"
                                                      : "max_tokens";
  }
  return finish().stop_string().empty() ? "end_turn" : "stop_sequence";
}

// Here the three kinds of input tokens add up to the prompt.
JsonObject MessageWriter::Usage() const {
  return JsonObject()
      .Add("input_tokens", start().prompt_tokens() - start().cached_tokens())
      .Add("cache_read_input_tokens", start().cached_tokens())
      .Add("cache_creation_input_tokens", 0)
      .Add("output_tokens", finish().completion_tokens())
      .Add("output_tokens_details",
           JsonObject().Add("thinking_tokens", finish().reasoning_tokens()));
}

}  // namespace reprise::anthropic
