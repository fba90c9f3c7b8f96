#include "common/text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace reprise {

bool StopMatcher::Pattern::Advance(size_t& matched, char byte) const {
  while (matched > 0 && (matched == text.size() || text[matched] != byte)) {
    matched = border[matched - 1];
  }
  if (text[matched] == byte) ++matched;
  return matched == text.size();
}

StopMatcher::StopMatcher(std::span<const std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    // The borders are the states that the automaton reaches on its own text, less the first byte.
    Pattern pattern = {.text = stop, .border = {0}};
    size_t matched = 0;
    for (const char byte : std::string_view(stop).substr(1)) {
      pattern.Advance(matched, byte);
      pattern.border.push_back(matched);
    }
    patterns_.push_back(std::move(pattern));
  }
}

std::string StopMatcher::Push(std::string_view text, bool is_shown) {
  if (stopped_) return "";
  if (patterns_.empty()) return std::string(is_shown ? text : "");
  for (size_t at = 0; at < text.size(); ++at) {
    places_.push_back({.shown_before = shown_, .may_begin_a_stop = is_shown || at == 0});
    if (is_shown) {
      held_ += text[at];
      ++shown_;
    }
    if (const size_t cut = Advance(text[at], is_shown); cut != std::string::npos) {
      stopped_ = true;
      return Release(cut);
    }
  }
  return Release(Settle());
}

size_t StopMatcher::Advance(char byte, bool is_shown) {
  size_t cut = std::string::npos;
  for (Pattern& pattern : patterns_) {
    const auto stop_before = [&](size_t shown_before) {
      if (!may_stop_ || shown_before >= cut) return;
      cut = shown_before;
      stop_ = pattern.text;
    };
    if (is_shown && pattern.Advance(pattern.matched_in_shown, byte)) {
      stop_before(shown_ - pattern.text.size());
    }
    if (pattern.Advance(pattern.matched_in_all, byte)) {
      const Place& start = places_[places_.size() - pattern.text.size()];
      if (start.may_begin_a_stop) stop_before(start.shown_before);
    }
  }
  return cut;
}

size_t StopMatcher::Settle() {
  size_t in_shown = 0;
  size_t in_all = 0;
  for (const Pattern& pattern : patterns_) {
    in_shown = std::max(in_shown, pattern.matched_in_shown);
    in_all = std::max(in_all, pattern.matched_in_all);
  }
  while (places_.size() > in_all) places_.pop_front();
  return std::min(shown_ - in_shown, places_.empty() ? shown_ : places_.front().shown_before);
}

std::string StopMatcher::Release(size_t count) {
  std::string released = held_.substr(0, held_.size() - (shown_ - count));
  held_.erase(0, released.size());
  return released;
}

std::string StopMatcher::Finish() {
  patterns_.clear();
  return stopped_ ? "" : std::exchange(held_, "");
}

}  // namespace reprise
