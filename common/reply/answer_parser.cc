#include "common/reply/answer_parser.h"

#include <algorithm>
#include <utility>

#include "common/text/utf8.h"

namespace reprise {

AnswerParser::AnswerParser(const CallFormat& format, std::span<const Tool> tools,
                           const Options& options)
    : format_(&format),
      prompt_hash_(Sha256().Add(options.prompt).Finish()),
      earlier_calls_(options.earlier_calls),
      must_calls_lead_(options.is_calls_or_text || format.trigger().empty()),
      state_(State::kText) {
  const auto offered = std::make_shared<OfferedTools>();
  for (const Tool& tool : tools) {
    const bool needs_types = format.arguments == ArgumentStyle::kTags && tool.parameters != nullptr;
    offered->try_emplace(tool.name,
                         needs_types ? ArgumentTypes(*tool.parameters) : ArgumentTypes());
  }
  tools_ = offered;
}

void AnswerParser::Feed(std::string_view piece, AnswerParts& parts) {
  for (const char c : piece) {
    unread_ += c;
    Read(/*is_last=*/false, parts);
  }
}

void AnswerParser::Finish(AnswerParts& parts) {
  Read(/*is_last=*/true, parts);
  text_.Flush(parts.text);
}

bool AnswerParser::IsMark(std::string_view token) const {
  if (format_ == nullptr) return false;
  const CallFormat& calls = *format_;
  const TagMarks& tags = calls.tags;
  const auto marks = {calls.list_open, calls.call_open,  calls.id_open,    calls.arguments_open,
                      calls.quote,     calls.call_close, calls.list_close, tags.key_open,
                      tags.key_close,  tags.value_open,  tags.value_close};
  return std::ranges::any_of(
      marks, [&](std::string_view mark) { return mark.find(token) != std::string_view::npos; });
}

void AnswerParser::Read(bool is_last, AnswerParts& parts) {
  Cursor in = {unread_, is_last};
  while (state_ <= State::kPlainText ? ReadText(in, parts) : ReadCalls(in, parts)) {
  }
  unread_.erase(0, unread_.size() - in.rest.size());
}

bool AnswerParser::ReadText(Cursor& in, AnswerParts& parts) {
  if (in.rest.empty()) return false;
  if (state_ == State::kText) {
    const std::string_view trigger = format_->trigger();
    Match calls = in.Peek(trigger.empty() ? "{" : trigger);
    if (calls == Match::kNo && !format_->preamble.empty()) calls = in.Peek(format_->preamble);
    if (calls == Match::kTooSoon) return false;
    if (calls == Match::kYes) {
      unread_mark_ = trigger.empty() && in.rest[0] != '{' ? format_->preamble : format_->list_open;
      state_ = State::kListOpen;
      return true;
    }
    if (must_calls_lead_ && !IsWhiteSpace(in.rest[0])) state_ = State::kPlainText;
  }
  text_.Add(in.Take(), parts.text);
  if (state_ == State::kPlainText) text_.Flush(parts.text);
  return true;
}

bool AnswerParser::ReadCalls(Cursor& in, AnswerParts& parts) {
  const std::string_view before = in.rest;
  const int whole_before = whole_calls_;
  const Progress progress = StepInCalls(in, parts);
  taken_ += before.substr(0, before.size() - in.rest.size());
  // A call may fail within a character, which must then reach the text whole.
  if (given_bytes_ > 0 || whole_calls_ > whole_before) taken_.erase(0, ValidUtf8Prefix(taken_));
  if (progress == Progress::kAdvanced || progress == Progress::kWaiting) {
    return progress == Progress::kAdvanced;
  }
  // Reading goes on from here, and not from the opening mark, so no byte is read twice.
  std::string_view text = taken_;
  if (progress == Progress::kDone) text.remove_prefix(WithoutTrailingSpace(text).size());
  for (const char c : text) text_.Add(c, parts.text);
  taken_.clear();
  given_bytes_ = 0;
  state_ = must_calls_lead_ ? State::kPlainText : State::kText;
  return true;
}

Progress AnswerParser::StepInCalls(Cursor& in, AnswerParts& parts) {
  if (state_ == State::kCall) return ReadCall(in, parts);
  if (state_ == State::kAfterCall) return ReadAfterCall(in);
  const Progress mark = in.SkipMark(unread_mark_);
  if (state_ == State::kListOpen) return mark == Progress::kDone ? BeginCall() : mark;
  return mark == Progress::kWaiting ? mark : Progress::kDone;
}

Progress AnswerParser::BeginCall() {
  call_.emplace(*format_, *tools_);
  state_ = State::kCall;
  return Progress::kAdvanced;
}

Progress AnswerParser::ReadCall(Cursor& in, AnswerParts& parts) {
  const Progress progress = call_->Step(in);
  if (progress == Progress::kDone || call_->arguments().size() >= kBytesBeforeACallStreams) {
    GiveArguments(parts);
  }
  if (progress != Progress::kDone) return progress;
  ++whole_calls_;
  given_bytes_ = 0;
  state_ = State::kAfterCall;
  return Progress::kAdvanced;
}

Progress AnswerParser::ReadAfterCall(Cursor& in) {
  in.SkipSpace();
  if (in.rest.empty()) return in.is_last ? Progress::kDone : Progress::kWaiting;
  if (!FirstWord(format_->separator).empty() && (in.rest[0] == ',' || in.rest[0] == ';')) {
    in.Take();
    return Progress::kAdvanced;
  }
  const Match call = in.Peek(format_->call_open.empty() ? "{" : FirstWord(format_->call_open));
  if (call == Match::kYes) return BeginCall();
  const Match end =
      format_->list_close.empty() ? Match::kNo : in.Peek(FirstWord(format_->list_close));
  if (end != Match::kYes) {
    return call == Match::kNo && end == Match::kNo ? Progress::kDone : Progress::kWaiting;
  }
  unread_mark_ = format_->list_close;
  state_ = State::kListClose;
  return Progress::kAdvanced;
}

void AnswerParser::GiveArguments(AnswerParts& parts) {
  const std::string& arguments = call_->arguments();
  if (arguments.size() == given_bytes_) return;
  if (given_bytes_ == 0) {
    parts.calls.push_back({.index = begun_calls_, .id = NextCallId(), .name = call_->name()});
    ++begun_calls_;
    text_.AddMark();
  } else if (parts.calls.empty()) {
    parts.calls.push_back({.index = begun_calls_ - 1});
  }
  parts.calls.back().arguments.append(arguments, given_bytes_);
  given_bytes_ = arguments.size();
}

// Equal requests get equal ids, as they get equal everything else; other turns get others.
std::string AnswerParser::NextCallId() const {
  const Sha256Digest hash = Sha256()
                                .Add(std::as_bytes(std::span(prompt_hash_)))
                                .AddInteger(begun_calls_)
                                .AddField(call_->name())
                                .AddField(call_->arguments())
                                .Finish();
  return CallId(format_->ids, call_->name(), earlier_calls_ + begun_calls_,
                ToHex(std::span(hash).first(12)));
}

}  // namespace reprise
