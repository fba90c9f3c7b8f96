#include "common/reply/bare_value.h"

#include <utility>

namespace reprise {
namespace {

// A shorter value is judged whole.
constexpr size_t kBytesToDecideBy = 64;

}  // namespace

BareValue::BareValue(ValueTypes allowed, bool has_python_words)
    : allowed_(allowed),
      dialect_{.python = has_python_words || (allowed & kStringType) == 0,
               // The arguments around it add a level, and must parse when they are sent back.
               .max_depth = kDefaultJsonDepth - 1},
      reader_(dialect_) {}

bool BareValue::Add(char c, std::string& out) {
  if (kind_ == Kind::kString) {
    AppendEscaped({&c, 1}, out);
    return true;
  }
  text_ += c;
  if (kind_ == Kind::kJson) return ReadJson(/*is_last=*/false, out);
  if (allowed_ == kStringType) {
    BeginString(out);
  } else if (text_.size() == kBytesToDecideBy) {
    Decide(out);
  }
  return true;
}

void BareValue::Decide(std::string& out) {
  BareValue trial = *this;
  std::string json;
  const bool is_json = trial.ReadJson(/*is_last=*/false, json);
  if (is_json && json.empty()) return;  // A long number, perhaps.
  if (!is_json || MustBeString(TypeOfJson(json))) return BeginString(out);
  // Where either would do, only its end can tell.
  if ((allowed_ & kStringType) != 0) return;
  *this = std::move(trial);
  kind_ = Kind::kJson;
  out += json;
}

bool BareValue::Finish(std::string& out) {
  if (kind_ == Kind::kJson) return ReadJson(/*is_last=*/true, out);
  if (kind_ == Kind::kUnknown) {
    std::string json;
    if (BareValue(*this).ReadJson(/*is_last=*/true, json) && !MustBeString(TypeOfJson(json))) {
      out += json;
      return true;
    }
    BeginString(out);
  }
  out += '"';
  return true;
}

void BareValue::BeginString(std::string& out) {
  kind_ = Kind::kString;
  out += '"';
  AppendEscaped(std::exchange(text_, ""), out);
}

bool BareValue::ReadJson(bool is_last, std::string& out) {
  Cursor in = {text_, is_last};
  Progress progress = is_json_whole_ ? Progress::kDone : Progress::kAdvanced;
  while (progress == Progress::kAdvanced) progress = reader_.Step(in, out);
  is_json_whole_ = progress == Progress::kDone;
  if (is_json_whole_) in.SkipSpace();
  text_.erase(0, text_.size() - in.rest.size());
  return is_json_whole_ ? text_.empty() : progress == Progress::kWaiting;
}

// Quotes around a string are part of it.
bool BareValue::MustBeString(ValueTypes as_json) const {
  return as_json == kStringType || ((allowed_ & kStringType) != 0 && (allowed_ & as_json) == 0);
}

}  // namespace reprise
