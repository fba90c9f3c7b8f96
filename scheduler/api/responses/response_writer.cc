#include "scheduler/api/responses/response_writer.h"

#include "scheduler/api/http/event_stream.h"
#include "scheduler/api/openai/errors.h"

namespace reprise::responses {
namespace {

using http::JsonList;
using http::JsonObject;

constexpr std::string_view kInProgress = "in_progress";
constexpr std::string_view kCompleted = "completed";
constexpr std::string_view kIncomplete = "incomplete";

JsonObject UsageOf(const v1::Finish& finish) {
  return JsonObject()
      .Add("input_tokens", finish.prompt_tokens())
      .Add("input_tokens_details",
           JsonObject().Add("cached_tokens", finish.cached_tokens()).Add("cache_write_tokens", 0))
      .Add("output_tokens", finish.completion_tokens())
      .Add("output_tokens_details", JsonObject().Add("reasoning_tokens", finish.reasoning_tokens()))
      .Add("total_tokens", int64_t{finish.prompt_tokens()} + finish.completion_tokens());
}

}  // namespace

size_t ResponseWriter::echoed_bytes() const {
  size_t bytes = shape_.echo.bytes();
  for (const auto& entry : shape_.qualified) bytes += sizeof(entry) + 2 * entry.first.size();
  return bytes;
}

http::Response ResponseWriter::Refusal(const Status& error) const {
  return openai::ErrorResponse(error);
}

std::string ResponseWriter::FailureEvent(const Status& error) {
  JsonObject response = Response("failed", kIncomplete);
  response
      .Add("error",
           JsonObject().AddString("code", "server_error").AddString("message", MessageOf(error)))
      .Add("reprise", api::Extension(start()));
  return Event("failed", JsonObject().Add("response", response));
}

std::string ResponseWriter::StartEvents() {
  JsonObject fields;
  fields.Add("response", Response(kInProgress, kInProgress)
                             .Add("error", "null")
                             .Add("reprise", api::Extension(start())));
  const std::string created = Event("created", fields);
  return created + Event(kInProgress, fields);
}

std::string ResponseWriter::OpenEvents() {
  const size_t index = blocks().size() - 1;
  std::string events =
      Event("output_item.added",
            JsonObject().Add("output_index", index).Add("item", Item(index, kInProgress)));
  if (blocks().back().kind == Kind::kCall) return events;
  return events + Event("content_part.added", Place().Add("part", Part(blocks().back())));
}

std::string ResponseWriter::PieceEvents(std::string_view piece) {
  JsonObject fields = Place().AddString("delta", piece);
  const Kind kind = blocks().back().kind;
  if (kind == Kind::kCall) return Event("function_call_arguments.delta", fields);
  if (kind == Kind::kReasoning) return Event("reasoning_text.delta", fields);
  return Event("output_text.delta", fields.Add("logprobs", "[]"));
}

std::string ResponseWriter::CloseEvents(bool is_last) {
  const Block& block = blocks().back();
  std::string events;
  if (block.kind == Kind::kCall) {
    events = Event("function_call_arguments.done",
                   Place().AddString("name", block.name).AddString("arguments", block.text));
  } else {
    JsonObject fields = Place().AddString("text", block.text);
    events = block.kind == Kind::kReasoning
                 ? Event("reasoning_text.done", fields)
                 : Event("output_text.done", fields.Add("logprobs", "[]"));
    events += Event("content_part.done", Place().Add("part", Part(block)));
  }
  const size_t index = blocks().size() - 1;
  const JsonObject item = Item(index, is_last ? FinalStatus() : kCompleted);
  return events +
         Event("output_item.done", JsonObject().Add("output_index", index).Add("item", item));
}

std::string ResponseWriter::FinishEvents() {
  return Event(FinalStatus(),
               JsonObject().Add("response", Whole()).Add("reprise", WholeExtension()));
}

std::string ResponseWriter::Whole() const {
  return Response(FinalStatus(), FinalStatus())
      .Add("error", "null")
      .Add("usage", UsageOf(finish()))
      .Add("reprise", WholeExtension())
      .text();
}

std::string ResponseWriter::Event(std::string_view name, JsonObject fields) {
  const std::string type = fmt::format("response.{}", name);
  fields.AddString("type", type).Add("sequence_number", sequence_number_++);
  return http::Event(type, fields.text());
}

JsonObject ResponseWriter::Place() const {
  const size_t index = blocks().size() - 1;
  JsonObject place;
  place.AddString("item_id", ItemId(index)).Add("output_index", index);
  if (blocks().back().kind != Kind::kCall) place.Add("content_index", 0);
  return place;
}

std::string ResponseWriter::ItemId(size_t index) const {
  const Kind kind = blocks()[index].kind;
  const std::string_view prefix = kind == Kind::kCall ? "fc" : kind == Kind::kText ? "msg" : "rs";
  return fmt::format("{}_{}_{}", prefix, start().request_id(), index);
}

JsonObject ResponseWriter::Item(size_t index, std::string_view status) const {
  const Block& block = blocks()[index];
  if (status == kCompleted && block.IsBrokenCall()) status = kIncomplete;
  JsonObject item;
  item.AddString("id", ItemId(index)).AddString("status", status);
  if (block.kind == Kind::kCall) {
    item.AddString("type", "function_call")
        .AddString("call_id", block.call_id)
        .AddString("arguments", block.text);
    const auto found = shape_.qualified.find(block.name);
    if (found == shape_.qualified.end()) return item.AddString("name", block.name);
    return item.AddString("name", found->second.name).AddString("namespace", found->second.space);
  }
  JsonList content;
  if (status != kInProgress) content.Add(Part(block).text());
  item.Add("content", content);
  if (block.kind == Kind::kText) {
    return item.AddString("type", "message").AddString("role", "assistant");
  }
  if (shape_.packs_reasoning && status != kInProgress) {
    item.AddString("encrypted_content", api::PackReasoning(block.text));
  }
  return item.AddString("type", "reasoning").Add("summary", "[]");
}

JsonObject ResponseWriter::Part(const Block& block) {
  JsonObject part;
  part.AddString("text", block.text);
  if (block.kind == Kind::kReasoning) return part.AddString("type", "reasoning_text");
  return part.AddString("type", "output_text").Add("annotations", "[]").Add("logprobs", "[]");
}

JsonObject ResponseWriter::Response(std::string_view status, std::string_view last_status) const {
  JsonList output;
  for (size_t i = 0; i < blocks().size(); ++i) {
    output.Add(Item(i, i + 1 == blocks().size() ? last_status : kCompleted).text());
  }
  return JsonObject(shape_.echo)
      .AddString("id", "resp_" + start().request_id())
      .AddString("object", "response")
      .Add("created_at", created_)
      .AddString("model", start().model())
      .AddString("system_fingerprint", start().fingerprint())
      .Add("store", "false")
      .AddString("status", status)
      .Add("incomplete_details",
           status == kIncomplete ? R"({"reason":"max_output_tokens"})" : "null")
      .Add("output", output);
}

std::string_view ResponseWriter::FinalStatus() const {
  return finish().reason() == "length" ? kIncomplete : kCompleted;
}

}  // namespace reprise::responses
