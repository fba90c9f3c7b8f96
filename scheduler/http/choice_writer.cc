#include "scheduler/http/choice_writer.h"

#include <algorithm>
#include <cmath>

#include "common/text/utf8.h"

namespace reprise::http {
namespace {

// Widened first, so that a reader gets the same value whether it parses a float or a double.
std::string LogprobText(float logprob) {
  if (!std::isfinite(logprob))
    return "-9999.0";  // JSON has no infinity; this is OpenAI's stand-in.
  std::string text = fmt::format("{}", double{logprob});
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

template <typename Token>
JsonObject DescribeToken(const Token& token) {
  JsonList bytes;
  for (const char byte : token.token_bytes()) bytes.Add(std::to_string(static_cast<uint8_t>(byte)));
  return JsonObject()
      .AddString("token", token.token_bytes())
      .Add("logprob", LogprobText(token.logprob()))
      .Add("bytes", bytes);
}

// Completions use a token's text as a key, so tokens that are not UTF-8 must stay distinct.
template <typename Token>
std::string TokenName(const Token& token) {
  const std::string& bytes = token.token_bytes();
  if (bytes.empty()) return fmt::format("token_id:{}", token.token_id());
  if (ValidUtf8Prefix(bytes) == bytes.size()) return bytes;
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

}  // namespace

void ChoiceWriter::Add(const v1::Delta& delta) {
  for (const int32_t id : delta.token_ids()) token_ids_.Add(std::to_string(id));
  unwritten_.text += delta.text();
  unwritten_.reasoning += delta.reasoning();
  for (const v1::ToolCallDelta& call : delta.tool_calls()) {
    JsonObject written;
    if (shape_.stream) written.Add("index", call.index());
    written.AddString("id", call.id())
        .AddString("type", "function")
        .Add("function",
             JsonObject().AddString("name", call.name()).AddString("arguments", call.arguments()));
    unwritten_.tool_calls.Add(written.text());
  }
  for (const v1::TokenLogprobs& token : delta.logprobs()) {
    if (shape_.endpoint == Endpoint::kCompletions) {
      AddCompletionLogprobs(token);
      continue;
    }
    JsonList top;
    for (const auto& candidate : token.top()) top.Add(DescribeToken(candidate).text());
    unwritten_.logprobs.Add(DescribeToken(token).Add("top_logprobs", top).text());
  }
}

void ChoiceWriter::AddCompletionLogprobs(const v1::TokenLogprobs& token) {
  JsonObject top;
  for (const auto& candidate : token.top()) {
    top.Add(TokenName(candidate), LogprobText(candidate.logprob()));
  }
  unwritten_.logprobs.Add(LogprobText(token.logprob()));
  unwritten_.tokens.Add(Quote(TokenName(token)));
  unwritten_.top_logprobs.Add(top.text());
  unwritten_.text_offsets.Add(std::to_string(text_offset_));
  text_offset_ +=
      std::ranges::count_if(token.token_bytes(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

size_t ChoiceWriter::unwritten_bytes() const {
  return unwritten_.text.size() + unwritten_.reasoning.size() + unwritten_.tool_calls.bytes() +
         unwritten_.logprobs.bytes() + unwritten_.top_logprobs.bytes();
}

JsonObject ChoiceWriter::Write(const std::string& finish_reason) {
  JsonObject choice;
  choice.Add("index", index_);
  if (shape_.endpoint == Endpoint::kChat) {
    choice.Add(shape_.stream ? "delta" : "message", WriteMessage());
  } else {
    choice.AddString("text", unwritten_.text);
  }
  choice.Add("logprobs", WriteLogprobs())
      .Add("finish_reason", finish_reason.empty() ? "null" : Quote(finish_reason));
  unwritten_ = {};
  is_first_write_ = false;
  return choice;
}

JsonObject ChoiceWriter::WriteMessage() const {
  JsonObject message;
  if (is_first_write_) message.AddString("role", "assistant");
  if (is_first_write_ || !unwritten_.text.empty()) {
    const bool only_calls = unwritten_.text.empty() && !unwritten_.tool_calls.empty();
    message.Add("content", only_calls ? "null" : Quote(unwritten_.text));
  }
  if (!unwritten_.reasoning.empty()) message.AddString("reasoning_content", unwritten_.reasoning);
  if (!unwritten_.tool_calls.empty()) message.Add("tool_calls", unwritten_.tool_calls);
  return message;
}

std::string ChoiceWriter::WriteLogprobs() const {
  if (unwritten_.logprobs.empty()) return "null";
  if (shape_.endpoint == Endpoint::kChat) {
    return JsonObject().Add("content", unwritten_.logprobs).Add("refusal", "null").text();
  }
  return JsonObject()
      .Add("tokens", unwritten_.tokens)
      .Add("token_logprobs", unwritten_.logprobs)
      .Add("top_logprobs", unwritten_.top_logprobs)
      .Add("text_offset", unwritten_.text_offsets)
      .text();
}

}  // namespace reprise::http
