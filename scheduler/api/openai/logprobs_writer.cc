#include "scheduler/api/openai/logprobs_writer.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string_view>
#include <utility>

#include "common/base/json_digits.h"
#include "common/text/utf8.h"

namespace reprise::openai {
namespace {

// Widened first, so that a reader gets the same value whether it parses a float or a double.
std::string LogprobText(float logprob) {
  // JSON has no infinity; this is OpenAI's stand-in.
  return std::isfinite(logprob) ? DoubleText(double{logprob}) : "-9999.0";
}

template <typename Token>
http::JsonObject DescribeToken(const Token& token) {
  http::JsonList bytes;
  for (const char byte : token.token_bytes()) bytes.Add(std::to_string(static_cast<uint8_t>(byte)));
  return http::JsonObject()
      .AddString("token", token.token_bytes())
      .Add("logprob", LogprobText(token.logprob()))
      .Add("bytes", bytes);
}

std::string NameOfId(int32_t id) { return fmt::format("token_id:{}", id); }

// Completions use a token's text as a key, so tokens that are not UTF-8 must stay distinct.
template <typename Token>
std::string TokenName(const Token& token) {
  const std::string& bytes = token.token_bytes();
  if (bytes.empty()) return NameOfId(token.token_id());
  if (ValidUtf8Prefix(bytes) == bytes.size()) return bytes;
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

std::string ChatDetails(const v1::TokenLogprobs& token) {
  http::JsonList top;
  for (const auto& candidate : token.top()) top.Add(DescribeToken(candidate).text());
  return DescribeToken(token).Add("top_logprobs", top).text();
}

// The likeliest tokens and the picked one. Two ids may have one text: the picked one keeps that
// name, or else the likelier, and the other goes by its id.
std::string CompletionDetails(const v1::TokenLogprobs& token, int listed) {
  const std::string picked_name = TokenName(token);
  std::set<std::string> names = {picked_name};
  http::JsonObject top;
  bool has_picked = false;
  for (int i = 0; i < std::min(listed, token.top_size()); ++i) {
    const auto& candidate = token.top(i);
    const bool is_picked = candidate.token_id() == token.token_id();
    has_picked = has_picked || is_picked;
    std::string name = TokenName(candidate);
    if (!is_picked && !names.insert(name).second) name = NameOfId(candidate.token_id());
    top.Add(name, LogprobText(candidate.logprob()));
  }
  if (!has_picked) top.Add(picked_name, LogprobText(token.logprob()));
  return top.text();
}

}  // namespace

std::string PromptLogprobsEntry(const v1::TokenLogprobs& token, int listed) {
  if (token.rank() == 0) return "null";
  http::JsonObject entry;
  const auto add = [&](const auto& each, int rank) {
    entry.Add(std::to_string(each.token_id()), http::JsonObject()
                                                   .Add("logprob", LogprobText(each.logprob()))
                                                   .Add("rank", rank)
                                                   .AddString("decoded_token", each.token_bytes()));
  };
  add(token, token.rank());
  for (int i = 0; i < std::min(listed, token.top_size()); ++i) {
    if (token.top(i).token_id() != token.token_id()) add(token.top(i), i + 1);
  }
  return entry.text();
}

void LogprobsWriter::Echo(std::string prompt) {
  prompt_ = std::move(prompt);
  text_size_ = spelt_size_ = CountCodePoints(prompt_);
}

void LogprobsWriter::Add(const v1::PromptScores& scores) {
  for (const v1::TokenLogprobs& token : scores.tokens()) {
    Entry entry = CompletionEntry(token, PlaceInPrompt(token));
    if (token.rank() == 0) entry.details = entry.logprob = "null";
    Keep(std::move(entry));
  }
}

void LogprobsWriter::Add(const v1::Delta& delta) {
  text_size_ += CountCodePoints(delta.text());
  for (const v1::TokenLogprobs& token : delta.logprobs()) {
    Keep(endpoint_ == Endpoint::kChat ? Entry{.details = ChatDetails(token)}
                                      : CompletionEntry(token, PlaceInReply(token)));
  }
}

void LogprobsWriter::Keep(Entry entry) {
  unwritten_bytes_ += sizeof(Entry) + entry.details.size();
  unwritten_.push_back(std::move(entry));
}

// The tokenizer may have added special tokens that the text lacks, and a space before a word.
int64_t LogprobsWriter::PlaceInPrompt(const v1::TokenLogprobs& token) {
  const std::string_view rest = std::string_view(prompt_).substr(prompt_bytes_placed_);
  std::string_view bytes = token.token_bytes();
  if (!rest.starts_with(bytes) && token.hidden()) bytes = {};
  if (!rest.starts_with(bytes) && bytes.starts_with(' ')) bytes.remove_prefix(1);
  const std::string_view own = rest.substr(0, bytes.size());
  prompt_bytes_placed_ += own.size();
  return std::exchange(prompt_size_placed_, prompt_size_placed_ + CountCodePoints(own));
}

int64_t LogprobsWriter::PlaceInReply(const v1::TokenLogprobs& token) {
  // An unfinished character will count as one, whether it is completed or becomes U+FFFD.
  const int64_t offset = spelt_size_ + (unfinished_.empty() ? 0 : 1);
  if (!token.hidden()) {
    const std::string bytes = unfinished_ + token.token_bytes();
    std::string spelt;
    unfinished_ = AppendRepairedUtf8(bytes, spelt);
    spelt_size_ += CountCodePoints(spelt);
  }
  return offset;
}

LogprobsWriter::Entry LogprobsWriter::CompletionEntry(const v1::TokenLogprobs& token,
                                                      int64_t offset) const {
  return {.details = CompletionDetails(token, listed_),
          .token = http::Quote(TokenName(token)),
          .logprob = LogprobText(token.logprob()),
          .offset = offset};
}

std::string LogprobsWriter::Write(bool is_last) {
  http::JsonList details;
  http::JsonList tokens;
  http::JsonList logprobs;
  http::JsonList offsets;
  for (; is_last ? !unwritten_.empty() : has_news(); unwritten_.pop_front()) {
    const Entry& entry = unwritten_.front();
    unwritten_bytes_ -= sizeof(Entry) + entry.details.size();
    details.Add(entry.details);
    if (endpoint_ == Endpoint::kChat) continue;
    tokens.Add(entry.token);
    logprobs.Add(entry.logprob);
    offsets.Add(std::to_string(std::min(entry.offset, text_size_)));
  }
  if (details.empty()) return "null";
  if (endpoint_ == Endpoint::kChat) {
    return http::JsonObject().Add("content", details).Add("refusal", "null").text();
  }
  return http::JsonObject()
      .Add("tokens", tokens)
      .Add("token_logprobs", logprobs)
      .Add("top_logprobs", details)
      .Add("text_offset", offsets)
      .text();
}

}  // namespace reprise::openai
