#include "common/chat/reply_parser.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// The length of the longest end of `text` that more text could turn into `mark`.
size_t PartialMarkSize(std::string_view text, std::string_view mark) {
  while (!text.ends_with(mark)) mark.remove_suffix(1);
  return mark.size();
}

}  // namespace

ReplyParser::ReplyParser(ReplyFormat format, const std::vector<std::string>& tools,
                         std::string_view prompt)
    : format_(format) {
  if (!tools.empty()) {
    reader_.emplace(format.calls, tools);
    prompt_hash_ = Sha256().Add(prompt).Finish();
  }
  if (!format.has_reasoning) {
    state_ = StateAfterReasoning();
  } else if (WithoutTrailingSpace(prompt).ends_with(kReasoningOpen)) {
    state_ = State::kReasoning;
    follows_mark_ = true;
  } else {
    state_ = State::kBeforeReasoning;
  }
}

void ReplyParser::Feed(std::string_view piece, ReplyParts& parts) {
  unread_ += piece;
  while (Step(parts)) {
  }
}

ReplyParser::Opening ReplyParser::OpeningOf(std::string_view start) const {
  if (state_ != State::kBeforeReasoning)
    return is_reasoning() ? Opening::kReasoning : Opening::kAnswer;
  start.remove_prefix(std::min(start.find_first_not_of(kWhiteSpace), start.size()));
  if (start.starts_with(kReasoningOpen)) return Opening::kReasoning;
  return kReasoningOpen.starts_with(start) ? Opening::kUnknown : Opening::kAnswer;
}

void ReplyParser::RuleOutReasoning() { state_ = StateAfterReasoning(); }

std::string ReplyParser::FeedReasoning(std::string_view piece, ReplyParts& parts) {
  if (state_ > State::kAfterReasoning) return std::string(piece);
  unread_ += piece;
  while (state_ <= State::kAfterReasoning && Step(parts)) {
  }
  if (state_ <= State::kAfterReasoning) return "";
  return std::exchange(held_space_, "") + std::exchange(unread_, "");
}

void ReplyParser::Finish(ReplyParts& parts) {
  is_finished_ = true;
  Feed("", parts);
  if (state_ != State::kReasoning && !follows_mark_) parts.text += std::exchange(held_space_, "");
}

bool ReplyParser::IsMark(std::string_view token) const {
  if (token == kReasoningOpen || token == kReasoningClose) return format_.has_reasoning;
  const auto marks = {kCallOpen, kCallClose, kKeyOpen, kKeyClose, kValueOpen, kValueClose};
  return reader_ && std::ranges::count(marks, token) > 0;
}

bool ReplyParser::Step(ReplyParts& parts) {
  switch (state_) {
    case State::kBeforeReasoning:
      return OpenReasoning();
    case State::kReasoning:
      return ReadReasoning(parts);
    case State::kAfterReasoning:
      return OpenAnswer();
    case State::kBeforeBareCall:
      return OpenBareCall();
    case State::kBeforeMarkedCall:
      return OpenMarkedCall(parts);
    case State::kCall:
      return ReadCall(parts);
    case State::kPlainText:
      Pass(unread_.size(), parts.text);
      // No mark can follow, so there is no reason to keep white space waiting.
      if (!follows_mark_) parts.text += std::exchange(held_space_, "");
      return false;
  }
  return false;
}

bool ReplyParser::OpenReasoning() {
  HoldLeadingSpace();
  if (unread_.starts_with(kReasoningOpen)) {
    unread_.erase(0, kReasoningOpen.size());
    follows_mark_ = true;
    state_ = State::kReasoning;
    return true;
  }
  if (!is_finished_ && kReasoningOpen.starts_with(unread_)) return false;
  state_ = StateAfterReasoning();
  return true;
}

bool ReplyParser::ReadReasoning(ReplyParts& parts) {
  if (!PassUpTo(kReasoningClose, parts.reasoning)) return false;
  unread_.erase(0, kReasoningClose.size());
  follows_mark_ = true;
  has_text_ = false;
  has_closed_reasoning_ = true;
  state_ = State::kAfterReasoning;
  return true;
}

bool ReplyParser::OpenAnswer() {
  HoldLeadingSpace();
  held_space_.clear();
  if (unread_.empty()) return false;
  state_ = StateAfterReasoning();
  return true;
}

bool ReplyParser::OpenBareCall() {
  HoldLeadingSpace();
  if (unread_.empty()) return false;
  if (calls_made_ > 0 && (unread_[0] == ';' || unread_[0] == ',')) {
    unread_.erase(0, 1);
  } else {
    state_ = unread_[0] == '{' ? State::kCall : State::kPlainText;
  }
  return true;
}

bool ReplyParser::OpenMarkedCall(ReplyParts& parts) {
  if (!PassUpTo(kCallOpen, parts.text)) return false;
  state_ = State::kCall;
  return true;
}

bool ReplyParser::ReadCall(ReplyParts& parts) {
  const std::optional<size_t> closed_size = scanner_.Scan(unread_);
  if (!closed_size && !is_finished_) return false;
  const size_t size = closed_size.value_or(unread_.size());
  scanner_ = CallScanner(format_.calls);
  state_ = StateAfterReasoning();
  std::optional<ToolCall> call = reader_->Read(std::string_view(unread_).substr(0, size));
  if (!call) {
    Pass(size, parts.text);
    if (state_ == State::kBeforeBareCall) state_ = State::kPlainText;
    return true;
  }
  call->id = NextCallId(*call);
  parts.tool_calls.push_back(*std::move(call));
  unread_.erase(0, size);
  held_space_.clear();
  follows_mark_ = true;
  return true;
}

ReplyParser::State ReplyParser::StateAfterReasoning() const {
  if (!reader_) return State::kPlainText;
  return format_.calls == CallSyntax::kLlama ? State::kBeforeBareCall : State::kBeforeMarkedCall;
}

void ReplyParser::HoldLeadingSpace() {
  const size_t size = std::min(unread_.find_first_not_of(kWhiteSpace), unread_.size());
  held_space_.append(unread_, 0, size);
  unread_.erase(0, size);
}

// Moves `size` unread bytes to `out`, holding back the white space at their end.
void ReplyParser::Pass(size_t size, std::string& out) {
  const std::string_view passed = std::string_view(unread_).substr(0, size);
  std::string_view solid = WithoutTrailingSpace(passed);
  const std::string_view space = passed.substr(solid.size());
  if (!solid.empty()) {
    // After a call, white space still has to part the text from any that came before.
    if (follows_mark_ && !has_text_) {
      solid.remove_prefix(solid.find_first_not_of(kWhiteSpace));
    } else {
      out += held_space_;
    }
    out += solid;
    held_space_.clear();
    follows_mark_ = false;
    has_text_ = true;
  }
  held_space_ += space;
  unread_.erase(0, size);
}

// Passes on all that cannot be part of `mark`, and says whether `mark` is next.
bool ReplyParser::PassUpTo(std::string_view mark, std::string& out) {
  const size_t at = unread_.find(mark);
  if (at != std::string::npos) {
    Pass(at, out);
    return true;
  }
  Pass(unread_.size() - (is_finished_ ? 0 : PartialMarkSize(unread_, mark)), out);
  return false;
}

// Equal requests get equal ids, as they get equal everything else; other turns get others.
std::string ReplyParser::NextCallId(const ToolCall& call) {
  const Sha256Digest hash = Sha256()
                                .Add(std::as_bytes(std::span(prompt_hash_)))
                                .AddInteger(calls_made_++)
                                .AddField(call.name)
                                .AddField(call.arguments)
                                .Finish();
  return "call_" + ToHex(std::span(hash).first(12));
}

}  // namespace reprise
