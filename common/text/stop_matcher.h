#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// Cuts streamed text before the first stop string to be completed (the longest, if several end
// together), however the text is divided into pieces. Each byte costs amortised constant time for
// each stop string. Not thread-safe.
class StopMatcher {
 public:
  // Empty strings are ignored.
  explicit StopMatcher(std::span<const std::string> stops);

  // Returns the text that can now be shown, holding back any that may begin a stop string. If the
  // stop strings and `text` are valid UTF-8, so is the result. Once stopped, returns nothing.
  std::string Push(std::string_view text);

  // Ends the stream, and returns what was held back.
  std::string Finish();

  bool stopped() const { return stopped_; }

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Pattern {
    std::string text;
    std::vector<size_t> border;  // [i]: the longest proper prefix that ends text[0..i].
    size_t matched = 0;

    void Advance(char byte);
  };

  // What is held back is always the start of some stop string, so it needs no buffer.
  std::string_view Held() const;

  std::vector<Pattern> patterns_;
  bool stopped_ = false;
};

}  // namespace reprise
