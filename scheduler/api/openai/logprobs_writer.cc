#include "scheduler/api/openai/logprobs_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "common/base/json_digits.h"
#include "common/text/utf8.h"

namespace reprise::openai {
namespace {

// Widened first, so that a reader gets the same value whether it parses a float or a double.
void AppendLogprob(float logprob, std::string& json) {
  // JSON has no infinity; this is OpenAI's stand-in.
  AppendDoubleText(std::isfinite(logprob) ? double{logprob} : -9999.0, json);
}

void AppendInteger(int number, std::string& json) {
  const fmt::format_int digits(number);
  json.append(digits.data(), digits.size());
}

template <typename Token>
http::JsonObject DescribeToken(const Token& token) {
  http::JsonList bytes;
  for (const char byte : token.token_bytes()) bytes.Add(std::to_string(static_cast<uint8_t>(byte)));
  std::string logprob;
  AppendLogprob(token.logprob(), logprob);
  http::JsonObject described;
  described.AddString("token", token.token_bytes()).Add("logprob", logprob).Add("bytes", bytes);
  return described;
}

std::string ChatDetails(const v1::TokenLogprobs& token) {
  http::JsonList top;
  for (const auto& candidate : token.top()) top.Add(DescribeToken(candidate));
  return DescribeToken(token).Add("top_logprobs", top).text();
}

std::string QuotedNameOfId(int32_t id) { return fmt::format(R"("token_id:{}")", id); }

// Completions use a token's text as a key, so tokens that are not UTF-8 must stay distinct.
template <typename Token>
std::string QuotedName(const Token& token) {
  const std::string& bytes = token.token_bytes();
  if (bytes.empty()) return QuotedNameOfId(token.token_id());
  if (ValidUtf8Prefix(bytes) == bytes.size()) return http::Quote(bytes);
  std::string name = R"("bytes:)";
  for (const char byte : bytes) name += fmt::format(R"(\\x{:02x})", static_cast<uint8_t>(byte));
  return name + '"';
}

// A member of an entry of `prompt_logprobs`.
template <typename Token>
void AppendRanked(const Token& token, int rank, std::string& json) {
  json += '"';
  AppendInteger(token.token_id(), json);
  json += R"(":{"logprob":)";
  AppendLogprob(token.logprob(), json);
  json += R"(,"rank":)";
  AppendInteger(rank, json);
  json += R"(,"decoded_token":)";
  http::AppendQuoted(token.token_bytes(), json);
  json += '}';
}

}  // namespace

void AddPromptLogprobs(const v1::PromptScores& scores, int listed, http::JsonList& entries) {
  std::string entry;
  for (const v1::TokenLogprobs& token : scores.tokens()) {
    if (token.rank() == 0) {
      entries.Add("null");
      continue;
    }
    entry = '{';
    AppendRanked(token, token.rank(), entry);
    for (int i = 0; i < std::min(listed, token.top_size()); ++i) {
      if (token.top(i).token_id() == token.token_id()) continue;
      entry += ',';
      AppendRanked(token.top(i), i + 1, entry);
    }
    entry += '}';
    entries.Add(entry);
  }
}

void LogprobsWriter::Echo(std::string prompt) {
  prompt_ = std::move(prompt);
  text_size_ = spelt_size_ = CountCodePoints(prompt_);
}

// No stop string cuts a prompt, so its tokens never wait.
void LogprobsWriter::Add(const v1::PromptScores& scores) {
  Entry entry;
  for (const v1::TokenLogprobs& token : scores.tokens()) {
    DescribeForCompletion(token, entry);
    entry.offset = PlaceInPrompt(token);
    if (token.rank() == 0) entry.details = entry.logprob = "null";
    MakeReady(entry);
  }
}

void LogprobsWriter::Add(const v1::Delta& delta) {
  text_size_ += CountCodePoints(delta.text());
  for (const v1::TokenLogprobs& token : delta.logprobs()) {
    Entry& entry = waiting_.emplace_back();
    if (endpoint_ == Endpoint::kChat) {
      entry.details = ChatDetails(token);
    } else {
      DescribeForCompletion(token, entry);
      entry.offset = PlaceInReply(token);
    }
    waiting_bytes_ += entry.bytes();
  }
  ReleaseWaiting(text_size_);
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

// The details are the likeliest tokens and the picked one. Two ids may have one text: the picked
// one keeps that name, or else the likelier, and the other goes by its id.
void LogprobsWriter::DescribeForCompletion(const v1::TokenLogprobs& token, Entry& entry) {
  entry.token = QuotedName(token);
  entry.logprob.clear();
  AppendLogprob(token.logprob(), entry.logprob);

  std::string& details = entry.details = '{';
  names_.clear();
  bool has_picked = false;
  for (int i = 0; i < std::min(listed_, token.top_size()); ++i) {
    const auto& candidate = token.top(i);
    if (candidate.token_id() == token.token_id()) {
      has_picked = true;
      details += entry.token;
    } else if (std::string name = QuotedName(candidate);
               name == entry.token || std::ranges::count(names_, name) > 0) {
      details += QuotedNameOfId(candidate.token_id());
    } else {
      details += names_.emplace_back(std::move(name));
    }
    details += ':';
    AppendLogprob(candidate.logprob(), details);
    details += ',';
  }
  if (has_picked) {
    details.pop_back();
  } else {
    details.append(entry.token).append(":").append(entry.logprob);
  }
  details += '}';
}

void LogprobsWriter::MakeReady(const Entry& entry) {
  ready_.bytes += entry.bytes();
  ready_.details.Add(entry.details);
  if (endpoint_ == Endpoint::kChat) return;
  ready_.tokens.Add(entry.token);
  ready_.logprobs.Add(entry.logprob);
  ready_.offsets.Add(std::to_string(std::min(entry.offset, text_size_)));
}

void LogprobsWriter::ReleaseWaiting(int64_t last_offset) {
  for (; !waiting_.empty() && waiting_.front().offset <= last_offset; waiting_.pop_front()) {
    waiting_bytes_ -= waiting_.front().bytes();
    MakeReady(waiting_.front());
  }
}

std::optional<http::JsonObject> LogprobsWriter::Write(bool is_last) {
  if (is_last) ReleaseWaiting(std::numeric_limits<int64_t>::max());
  if (!has_news()) return std::nullopt;
  const Columns columns = std::exchange(ready_, {});
  http::JsonObject written;
  if (endpoint_ == Endpoint::kChat) {
    written.Add("content", columns.details).Add("refusal", "null");
  } else {
    written.Add("tokens", columns.tokens)
        .Add("token_logprobs", columns.logprobs)
        .Add("top_logprobs", columns.details)
        .Add("text_offset", columns.offsets);
  }
  return written;
}

}  // namespace reprise::openai
