#include "common/reply/reasoning_splitter.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// A header names a channel and perhaps a recipient, in either order.
constexpr std::string_view kMarkStart = "<|";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";
constexpr std::string_view kReasoningChannel = "<|channel|>analysis";
constexpr std::string_view kContentType = "<|constrain|>";
constexpr size_t kMostHeaderBytes = 512;

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string_view RecipientIn(std::string_view header) {
  const size_t at = header.find(kRecipient);
  if (at == std::string_view::npos) return "";
  header.remove_prefix(at + kRecipient.size());
  return header.substr(0, header.find_first_of(" \n<"));
}

}  // namespace

ReasoningSplitter::ReasoningSplitter(ReplyFormat format, ReplyStart start, bool keeps_space)
    : format_(format),
      follows_reasoning_(start == ReplyStart::kReasoningClosed),
      keeps_space_(keeps_space) {
  if (format.reasoning == nullptr || start == ReplyStart::kInAnswer) return;
  if (start != ReplyStart::kInReasoning) reasoning_.AddMark();
  if (start == ReplyStart::kReasoningOpened || start == ReplyStart::kInReasoning) {
    state_ = State::kReasoning;
  } else {
    state_ = format.has_headers() ? State::kHeader : State::kStart;
  }
}

std::string ReasoningSplitter::Feed(std::string_view piece, std::string& reasoning) {
  if (state_ == State::kAnswer && !format_.has_headers()) return std::string(piece);
  std::string answer;
  for (const char c : piece) {
    unread_ += c;
    answer += Read(/*is_last=*/false, reasoning);
  }
  return answer;
}

std::string ReasoningSplitter::Finish(std::string& reasoning) {
  return Read(/*is_last=*/true, reasoning);
}

Match ReasoningSplitter::OpensReasoning(std::string_view start) const {
  if (state_ != State::kStart) return is_in_reasoning() ? Match::kYes : Match::kNo;
  return Cursor{WithoutLeadingSpace(start)}.Peek(format_.reasoning->open);
}

void ReasoningSplitter::RuleOutReasoning() {
  if (state_ == State::kStart) state_ = follows_reasoning_ ? State::kBeforeAnswer : State::kAnswer;
}

std::string_view ReasoningSplitter::closing_mark() const {
  return format_.reasoning != nullptr ? format_.reasoning->close : "";
}

bool ReasoningSplitter::IsMark(std::string_view token) const {
  if (format_.reasoning == nullptr) return false;
  const ReasoningFormat& marks = *format_.reasoning;
  return Contains(marks.open, token) || Contains(marks.close, token) ||
         Contains(marks.next_message, token) || (marks.has_headers() && token == kContentType);
}

std::string ReasoningSplitter::Read(bool is_last, std::string& reasoning) {
  Cursor in = {unread_, is_last};
  while (Step(in, reasoning)) {
  }
  unread_.erase(0, unread_.size() - in.rest.size());
  return std::exchange(answer_, "");
}

bool ReasoningSplitter::Step(Cursor& in, std::string& reasoning) {
  switch (state_) {
    case State::kStart:
      return ReadStart(in);
    case State::kHeader:
      return ReadHeader(in);
    case State::kReasoning:
      return ReadReasoning(in, reasoning);
    case State::kBeforeAnswer:
      if (!keeps_space_) in.SkipSpace();
      if (!in.rest.empty()) state_ = State::kAnswer;
      return !in.rest.empty();
    case State::kAnswer:
      return ReadAnswer(in);
  }
  return false;
}

bool ReasoningSplitter::ReadStart(Cursor& in) {
  while (!in.rest.empty() && IsWhiteSpace(in.rest[0])) held_ += in.Take();
  const Match opens = in.Skip(format_.reasoning->open);
  if (opens == Match::kTooSoon) return false;
  if (opens == Match::kNo && !follows_reasoning_) answer_ += held_;
  state_ = opens == Match::kYes ? State::kReasoning : State::kAnswer;
  return true;
}

bool ReasoningSplitter::ReadHeader(Cursor& in) {
  if (held_.empty()) {
    in.SkipSpace();
    const Match starts[] = {in.Peek(kMarkStart), in.Peek(kRecipient)};
    if (std::ranges::count(starts, Match::kTooSoon) > 0) return false;
    if (std::ranges::count(starts, Match::kYes) == 0) {
      state_ = State::kAnswer;
      return true;
    }
  }
  if (in.rest.empty()) return false;
  held_ += in.Take();
  if (held_.ends_with(format_.reasoning->header_close)) {
    BeginMessage(std::exchange(held_, ""));
  } else if (held_.size() > kMostHeaderBytes) {
    answer_ += std::exchange(held_, "");
    state_ = State::kAnswer;
  }
  return true;
}

void ReasoningSplitter::BeginMessage(std::string_view header) {
  std::string_view recipient = RecipientIn(header);
  if (recipient.starts_with(kFunctions)) {
    recipient.remove_prefix(kFunctions.size());
  } else if (Contains(header, kReasoningChannel)) {
    state_ = State::kReasoning;
    return;
  }
  if (std::exchange(has_answered_, true)) answer_ += '\n';
  if (!recipient.empty() && format_.calls != nullptr) {
    answer_.append(format_.calls->call_open)
        .append(recipient)
        .append(format_.calls->arguments_open);
  }
  state_ = State::kAnswer;
}

bool ReasoningSplitter::ReadReasoning(Cursor& in, std::string& reasoning) {
  const Match end = in.Skip(format_.reasoning->close);
  if (end == Match::kYes) {
    has_closed_reasoning_ = true;
    state_ = format_.has_headers() ? State::kHeader : State::kBeforeAnswer;
    reasoning_.AddMark();
    reasoning_.Add('\n', reasoning);  // In case another message has more.
    return true;
  }
  if (end == Match::kTooSoon || in.rest.empty()) return false;
  reasoning_.Add(in.Take(), reasoning);
  return true;
}

bool ReasoningSplitter::ReadAnswer(Cursor& in) {
  const Match end = format_.has_headers() ? in.Skip(format_.reasoning->close) : Match::kNo;
  if (end == Match::kYes) {
    state_ = State::kHeader;
    return true;
  }
  if (end == Match::kTooSoon || in.rest.empty()) return false;
  answer_ += in.Take();
  return true;
}

}  // namespace reprise
