#include "worker/constraint/thinking.h"

#include <algorithm>

namespace reprise {
namespace {

std::string_view WithoutLeadingSpace(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

}  // namespace

Thinking::Thinking(const ThinkingBudget* budget)
    : budget_(budget),
      phase_(budget == nullptr       ? Phase::kOver
             : budget->begin.empty() ? Phase::kOpen
                                     : Phase::kUnknown) {}

void Thinking::Note(std::string_view bytes) {
  if (over()) return;
  recent_ += bytes;
  if (phase_ == Phase::kOpen) {
    ++tokens_;
  } else {
    const std::string_view begin = WithoutLeadingSpace(budget_->begin);
    recent_ = std::string(WithoutLeadingSpace(recent_));
    if (!recent_.starts_with(begin)) {
      if (!begin.starts_with(recent_)) phase_ = Phase::kOver;
      return;
    }
    recent_.erase(0, begin.size());
    phase_ = Phase::kOpen;
  }
  size_t longest = 0;
  for (const std::string& end : budget_->ends) {
    if (recent_.find(end) != std::string::npos) phase_ = Phase::kOver;
    longest = std::max(longest, end.size());
  }
  if (recent_.size() > longest) recent_.erase(0, recent_.size() - longest);
}

void Thinking::NoteClosing() {
  if (++closed_ == std::ssize(budget_->closing)) phase_ = Phase::kOver;
}

}  // namespace reprise
