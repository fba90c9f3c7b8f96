#include "common/text/stop_matcher.h"

#include <algorithm>

namespace reprise {

void StopMatcher::Pattern::Advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = border[matched - 1];
  if (text[matched] == byte) ++matched;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    // The borders are the states that the automaton reaches on its own text, less the first byte.
    Pattern pattern = {.text = stop, .border = {0}};
    for (const char byte : std::string_view(stop).substr(1)) {
      pattern.Advance(byte);
      pattern.border.push_back(pattern.matched);
    }
    pattern.matched = 0;
    patterns_.push_back(std::move(pattern));
  }
}

std::string StopMatcher::Push(std::string_view text) {
  if (stopped_) return "";
  const std::string_view held = Held();
  size_t used = 0;
  size_t completed = 0;
  for (; used < text.size() && completed == 0; ++used) {
    for (Pattern& pattern : patterns_) {
      pattern.Advance(text[used]);
      if (pattern.matched == pattern.text.size()) completed = std::max(completed, pattern.matched);
    }
  }
  stopped_ = completed > 0;
  const size_t shown = held.size() + used - (stopped_ ? completed : Held().size());
  std::string result(held.substr(0, shown));
  return result += text.substr(0, shown - result.size());
}

std::string StopMatcher::Finish() {
  std::string held(stopped_ ? "" : Held());
  patterns_.clear();
  return held;
}

std::string_view StopMatcher::Held() const {
  if (patterns_.empty()) return {};
  const Pattern& furthest = *std::ranges::max_element(patterns_, {}, &Pattern::matched);
  return std::string_view(furthest.text).substr(0, furthest.matched);
}

}  // namespace reprise
