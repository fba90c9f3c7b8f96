#include "common/reply/json_reader.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/json_digits.h"

namespace reprise {
namespace {

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '+' || c == '.'; }

// `text` starts with a backslash, and the result may be past its end. A surrogate pair is one.
size_t EscapeSize(std::string_view text) {
  if (!text.starts_with("\\u")) return 2;
  const bool is_high = text.size() >= 4 && absl::ascii_tolower(text[2]) == 'd' &&
                       std::string_view("89abAB").find(text[3]) != std::string_view::npos;
  return is_high ? 12 : 6;
}

}  // namespace

Progress JsonReader::Step(Cursor& in, std::string& out) {
  if (state_ == State::kString) return ReadString(in, out);
  if (state_ == State::kWord) return ReadWord(in, out);
  if (state_ == State::kBareKey) return ReadBareKey(in, out);
  in.SkipSpace();
  if (in.rest.empty()) return in.Starved();
  if (state_ == State::kColon) {
    if (in.Skip(":") != Match::kYes) return Progress::kFailed;
    out += ':';
    state_ = State::kValue;
    return Progress::kAdvanced;
  }
  if ((is_first_ || state_ == State::kAfterItem) && in.rest[0] == closers_.back()) {
    return Close(in, out);
  }
  if (state_ != State::kAfterItem) return OpenItem(in, out);
  if (in.Skip(",") != Match::kYes) return Progress::kFailed;
  owes_comma_ = true;
  state_ = closers_.back() == '}' ? State::kKey : State::kValue;
  return Progress::kAdvanced;
}

Progress JsonReader::OpenItem(Cursor& in, std::string& out) {
  is_key_ = state_ == State::kKey;
  const std::string_view quotes[] = {"\"", dialect_.python ? "'" : "", dialect_.quote};
  for (const std::string_view quote : quotes) {
    const Match match = quote.empty() ? Match::kNo : in.Skip(quote);
    if (match == Match::kYes) return OpenString(quote, out);
    if (match == Match::kTooSoon) return Progress::kWaiting;
  }
  if (is_key_ && dialect_.quote.empty()) return Progress::kFailed;
  if (is_key_ || IsInWord(in.rest[0])) {
    state_ = is_key_ ? State::kBareKey : State::kWord;
    return Progress::kAdvanced;
  }
  const bool is_object = in.rest[0] == '{';
  if ((!is_object && in.rest[0] != '[') || depth() == dialect_.max_depth) return Progress::kFailed;
  BeginItem(out);
  out += in.Take();
  closers_ += is_object ? '}' : ']';
  is_first_ = true;
  state_ = is_object ? State::kKey : State::kValue;
  return Progress::kAdvanced;
}

Progress JsonReader::OpenString(std::string_view quote, std::string& out) {
  BeginItem(out);
  out += '"';
  quote_ = quote;
  state_ = State::kString;
  return Progress::kAdvanced;
}

Progress JsonReader::ReadString(Cursor& in, std::string& out) {
  const Match end = in.Skip(quote_);
  if (end == Match::kYes) {
    out += '"';
    if (!is_key_) return EndValue();
    state_ = State::kColon;
    return Progress::kAdvanced;
  }
  if (end == Match::kTooSoon || in.rest.empty()) return in.Starved();
  if (in.rest[0] == '\\' && quote_ != dialect_.quote) return ReadEscape(in, out);
  const char c = in.Take();
  AppendEscaped({&c, 1}, out);
  return Progress::kAdvanced;
}

Progress JsonReader::ReadEscape(Cursor& in, std::string& out) const {
  const size_t size = EscapeSize(in.rest);
  if (in.rest.size() < size) return in.Starved();
  const std::string_view escape = in.rest.substr(0, size);
  if (dialect_.python && escape == "\\'") {
    out += '\'';
  } else {
    const StatusOr<Json> character = ParseJson(fmt::format("\"{}\"", escape));
    if (!character.ok()) return Progress::kFailed;
    AppendEscaped(character->get_ref<const std::string&>(), out);
  }
  in.rest.remove_prefix(size);
  return Progress::kAdvanced;
}

Progress JsonReader::ReadWord(Cursor& in, std::string& out) {
  while (!in.rest.empty() && IsInWord(in.rest[0])) word_ += in.Take();
  if (in.rest.empty() && !in.is_last) return Progress::kWaiting;
  // More digits might have followed.
  if (in.rest.empty() && depth() > 0) return Progress::kFailed;
  if (dialect_.python && word_ == "None") word_ = "null";
  if (dialect_.python && (word_ == "True" || word_ == "False")) absl::AsciiStrToLower(&word_);
  if (!ParseJsonKeepingDigits(word_, KeepDigits::kAlways).ok()) return Progress::kFailed;
  BeginItem(out);
  out += std::exchange(word_, "");
  return EndValue();
}

Progress JsonReader::ReadBareKey(Cursor& in, std::string& out) {
  if (in.rest.empty()) return in.Starved();
  if (in.rest[0] == '{' || in.rest[0] == '}' || in.rest[0] == ',') return Progress::kFailed;
  if (in.rest[0] != ':') {
    word_ += in.Take();
    return Progress::kAdvanced;
  }
  BeginItem(out);
  out += DumpJson(WithoutTrailingSpace(word_));
  word_.clear();
  state_ = State::kColon;
  return Progress::kAdvanced;
}

Progress JsonReader::Close(Cursor& in, std::string& out) {
  out += in.Take();
  closers_.pop_back();
  is_first_ = false;
  return EndValue();
}

Progress JsonReader::EndValue() {
  state_ = State::kAfterItem;
  return closers_.empty() ? Progress::kDone : Progress::kAdvanced;
}

void JsonReader::BeginItem(std::string& out) {
  if (std::exchange(owes_comma_, false)) out += ',';
  is_first_ = false;
}

std::string JsonReader::Ending() const {
  std::string ending;
  if (state_ == State::kString) ending = is_key_ ? "\":null" : "\"";
  if (state_ == State::kColon) ending = ":null";
  const bool lacks_value = state_ == State::kValue || state_ == State::kWord;
  if (lacks_value && !closers_.ends_with(']')) ending = "null";
  return ending.append(closers_.rbegin(), closers_.rend());
}

void AppendEscaped(std::string_view text, std::string& out) {
  for (const char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      const std::string quoted = DumpJson(std::string(1, c));
      out.append(quoted, 1, quoted.size() - 2);
    } else {
      out += c;
    }
  }
}

std::optional<std::string> FinishedJson(std::string_view text) {
  JsonReader reader;
  Cursor in = {text};
  std::string json;
  Progress progress = Progress::kAdvanced;
  while (progress == Progress::kAdvanced) progress = reader.Step(in, json);
  if (progress == Progress::kWaiting) return json + reader.Ending();
  in.SkipSpace();
  return progress == Progress::kDone && in.rest.empty() ? std::optional(json) : std::nullopt;
}

}  // namespace reprise
