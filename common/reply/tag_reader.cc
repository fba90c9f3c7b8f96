#include "common/reply/tag_reader.h"

#include <utility>

namespace reprise {
namespace {

// A value's closing mark with more white space than this after it ends the value.
constexpr size_t kMostSpaceAfterValue = 32;

}  // namespace

Progress TagReader::Step(Cursor& in, std::string& out) {
  switch (state_) {
    case State::kBetween:
      return ReadBetween(in, out);
    case State::kKeyOpen:
      if (const Progress mark = in.SkipMark(unread_mark_); mark != Progress::kDone) return mark;
      state_ = State::kKey;
      return Progress::kAdvanced;
    case State::kKey:
      return ReadKey(in);
    case State::kValueOpen:
      return OpenValue(in, out);
    case State::kPadding:
      if (in.Skip(format_->tags.padding) == Match::kTooSoon) return Progress::kWaiting;
      state_ = State::kValue;
      return Progress::kAdvanced;
    case State::kValue:
      return ReadValue(in, out);
  }
  return Progress::kFailed;
}

Progress TagReader::ReadBetween(Cursor& in, std::string& out) {
  in.SkipSpace();
  const Match end = in.Peek(FirstWord(format_->call_close));
  if (end == Match::kTooSoon) return Progress::kWaiting;
  if (end == Match::kYes) {
    out += is_first_ ? "{}" : "}";
    return Progress::kDone;
  }
  unread_mark_ = format_->tags.key_open;
  state_ = State::kKeyOpen;
  return Progress::kAdvanced;
}

Progress TagReader::ReadKey(Cursor& in) {
  const Match end = in.Skip(format_->tags.key_close);
  if (end == Match::kYes) {
    state_ = State::kValueOpen;
  } else if (end == Match::kTooSoon || in.rest.empty()) {
    return in.Starved();
  } else {
    key_ += in.Take();
  }
  return Progress::kAdvanced;
}

Progress TagReader::OpenValue(Cursor& in, std::string& out) {
  const TagMarks& tags = format_->tags;
  if (!tags.value_open.empty()) in.SkipSpace();
  const Match string = tags.string_open.empty() ? Match::kNo : in.Skip(FirstWord(tags.string_open));
  const Match opened = string == Match::kNo ? in.Skip(FirstWord(tags.value_open)) : string;
  if (opened != Match::kYes) return opened == Match::kNo ? Progress::kFailed : Progress::kWaiting;

  const std::string key(WithoutOuterSpace(key_));
  key_.clear();
  ValueTypes types = types_ != nullptr ? types_->Of(key) : kAnyType;
  if (!tags.string_open.empty())
    types = string == Match::kYes ? kStringType : kAnyType ^ kStringType;
  value_.emplace(types, tags.has_python_words);
  out += std::exchange(is_first_, false) ? "{\"" : ",\"";
  AppendEscaped(key, out);
  out += "\":";
  state_ = State::kPadding;
  return Progress::kAdvanced;
}

Progress TagReader::ReadValue(Cursor& in, std::string& out) {
  const Match end = SkipValueClose(in);
  if (end == Match::kTooSoon) return in.Starved();
  if (end == Match::kYes) state_ = State::kBetween;
  const bool is_valid = end == Match::kYes ? value_->Finish(out) : value_->Add(in.Take(), out);
  return is_valid ? Progress::kAdvanced : Progress::kFailed;
}

Match TagReader::SkipValueClose(Cursor& in) const {
  const TagMarks& tags = format_->tags;
  Cursor ahead = {in.rest};
  if (ahead.Skip(tags.padding) == Match::kTooSoon) return Match::kTooSoon;
  if (const Match mark = ahead.Skip(FirstWord(tags.value_close)); mark != Match::kYes) return mark;
  const size_t after_mark = ahead.rest.size();
  ahead.SkipSpace();
  if (after_mark - ahead.rest.size() <= kMostSpaceAfterValue) {
    const Match key = ahead.Peek(FirstWord(tags.key_open));
    const Match end = ahead.Peek(FirstWord(format_->call_close));
    if (key == Match::kNo && end == Match::kNo) return Match::kNo;
    if (key != Match::kYes && end != Match::kYes) return Match::kTooSoon;
  }
  in.rest = ahead.rest;
  return Match::kYes;
}

}  // namespace reprise
