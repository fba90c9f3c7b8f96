#include "common/reply/call_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"

namespace reprise {
namespace {

constexpr size_t kMostNameBytes = 256;
constexpr std::string_view kAfterName = " \t\r\n<>[{\"`";
constexpr std::string_view kArgumentsKeys[] = {"arguments", "parameters"};

StatusOr<Json> ParseAsWritten(std::string_view text) {
  return ParseJsonKeepingDigits(text, KeepDigits::kAlways);
}

}  // namespace

bool IsReadableName(const CallFormat& format, std::string_view name) {
  if (name.empty() || format.arguments == ArgumentStyle::kJsonWithName) return !name.empty();
  return name.size() <= kMostNameBytes && name.find_first_of(kAfterName) == std::string_view::npos;
}

Progress CallReader::Step(Cursor& in) {
  switch (state_) {
    case State::kOpen:
      if (const Progress mark = in.SkipMark(unread_mark_); mark != Progress::kDone) return mark;
      return Enter(State::kName);
    case State::kName:
      return ReadName(in);
    case State::kAfterName:
      return ReadAfterName(in);
    case State::kId:
      return ReadId(in);
    case State::kArgumentsOpen:
      return OpenArguments(in);
    case State::kArguments:
      return ReadArguments(in);
    case State::kObjectWithName:
      return ReadObjectWithName(in);
    case State::kClose:
      return ReadClose(in);
  }
  return Progress::kFailed;
}

Progress CallReader::ReadName(Cursor& in) {
  in.SkipSpace();
  if (in.rest.empty()) return in.Starved();
  if (in.rest[0] == '{') return Enter(State::kObjectWithName);
  if (format_->arguments == ArgumentStyle::kJsonWithName) return Progress::kFailed;
  std::string_view name = in.rest.substr(0, in.rest.find_first_of(kAfterName));
  if (name.size() > kMostNameBytes) return Progress::kFailed;
  if (name.size() == in.rest.size()) return in.Starved();
  if (!format_->id_open.empty()) name = name.substr(0, name.rfind(format_->id_open));
  if (!AcceptName(std::string(name))) return Progress::kFailed;
  in.rest.remove_prefix(name.size());
  return Enter(State::kAfterName);
}

Progress CallReader::ReadAfterName(Cursor& in) {
  in.SkipSpace();
  const Match id = format_->id_open.empty() ? Match::kNo : in.Skip(format_->id_open);
  if (id == Match::kTooSoon) return Progress::kWaiting;
  return Enter(id == Match::kYes ? State::kId : State::kArgumentsOpen, format_->arguments_open);
}

// Models repeat their ids, so a call gets one of ours.
Progress CallReader::ReadId(Cursor& in) {
  if (in.rest.empty()) return in.Starved();
  if (!absl::ascii_isalnum(in.rest[0])) return Enter(State::kArgumentsOpen, unread_mark_);
  in.Take();
  return Progress::kAdvanced;
}

Progress CallReader::OpenArguments(Cursor& in) {
  if (const Progress mark = in.SkipMark(unread_mark_); mark != Progress::kDone) return mark;
  if (format_->arguments == ArgumentStyle::kTags) {
    const auto tool = tools_->find(name_);
    tags_.emplace(*format_, tool != tools_->end() ? &tool->second : nullptr);
    return Enter(State::kArguments);
  }
  in.SkipSpace();
  if (in.rest.empty()) return in.Starved();
  json_ = JsonReader({.python = !format_->quote.empty(), .quote = format_->quote});
  return in.rest[0] == '{' ? Enter(State::kArguments) : Progress::kFailed;
}

Progress CallReader::ReadArguments(Cursor& in) {
  const Progress progress = tags_ ? tags_->Step(in, arguments_) : json_.Step(in, arguments_);
  if (progress != Progress::kDone) return progress;
  arguments_.pop_back();  // ReadClose puts it back.
  return Enter(State::kClose, format_->call_close);
}

Progress CallReader::ReadObjectWithName(Cursor& in) {
  const Progress progress = json_.Step(in, is_in_arguments_ ? arguments_ : object_);
  if (progress == Progress::kDone) {
    if (arguments_.empty() && !ReadWholeObject()) return Progress::kFailed;
    return Enter(State::kClose, format_->call_close);
  }
  if (is_in_arguments_ && json_.depth() == 1) {
    is_in_arguments_ = false;
    arguments_.pop_back();
  } else if (json_.depth() == 2 && !std::exchange(has_nested_, true) && FindStartOfArguments()) {
    is_in_arguments_ = true;
    arguments_ = "{";
  }
  return progress;
}

bool CallReader::FindStartOfArguments() {
  const auto is_last_key = [&](std::string_view key) {
    return object_.ends_with(fmt::format(",\"{}\":{{", key));
  };
  if (std::ranges::none_of(kArgumentsKeys, is_last_key)) return false;
  const StatusOr<Json> start = ParseAsWritten(object_ + "}}");
  return start.ok() && AcceptName(JsonFields(*start).String("name").value_or(""));
}

bool CallReader::ReadWholeObject() {
  const StatusOr<Json> call = ParseAsWritten(object_);
  if (!call.ok() || !AcceptName(JsonFields(*call).String("name").value_or(""))) return false;
  const Json* given = nullptr;
  for (const std::string_view key : kArgumentsKeys) {
    if (given == nullptr) given = Member(*call, key);
  }
  StatusOr<Json> arguments = given != nullptr ? *given : Json::object();
  // Some models encode the arguments twice, as the API does.
  if (arguments->is_string()) arguments = ParseAsWritten(given->get<std::string>());
  if (!arguments.ok() || !arguments->is_object()) return false;
  arguments_ = DumpJsonWithDigits(*arguments);
  arguments_.pop_back();
  return true;
}

bool CallReader::AcceptName(std::string name) {
  name_ = std::move(name);
  // With no marks around it, only its name tells a call from an answer in JSON.
  return !name_.empty() && (!format_->trigger().empty() || tools_->contains(name_));
}

Progress CallReader::ReadClose(Cursor& in) {
  const Progress mark = in.SkipMark(unread_mark_);
  if (mark != Progress::kDone) {
    // The arguments are whole, even if the reply ends before the mark does.
    if (!in.is_last || !unread_mark_.starts_with(in.rest)) return mark;
    in.rest = {};
  }
  arguments_ += '}';
  return Progress::kDone;
}

Progress CallReader::Enter(State state, std::string_view mark) {
  state_ = state;
  unread_mark_ = mark;
  return Progress::kAdvanced;
}

}  // namespace reprise
