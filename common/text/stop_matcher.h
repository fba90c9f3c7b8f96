#pragma once

#include <cstddef>
#include <deque>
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
  std::string Push(std::string_view text) { return Push(text, /*is_shown=*/true); }

  // As Push, for a token whose text is never shown. Stop strings are looked for both with such
  // tokens and without them. None begins in the middle of one, so "end" is not in "<|im_end|>".
  std::string PushHidden(std::string_view token) { return Push(token, /*is_shown=*/false); }

  // Ends the stream, and returns what was held back.
  std::string Finish();

  // While this is false, a stop string that is completed is ordinary text.
  void set_may_stop(bool may_stop) { may_stop_ = may_stop; }

  bool stopped() const { return stopped_; }
  // The string that it stopped at.
  const std::string& stop() const { return stop_; }

 private:
  // A Knuth-Morris-Pratt automaton, which runs over two texts.
  struct Pattern {
    std::string text;
    std::vector<size_t> border;  // [i]: the longest proper prefix that ends text[0..i].
    size_t matched_in_shown = 0;
    size_t matched_in_all = 0;

    // Returns whether `byte` completes the text.
    bool Advance(size_t& matched, char byte) const;
  };

  // Of a byte, shown or hidden.
  struct Place {
    size_t shown_before;
    bool may_begin_a_stop;
  };

  std::string Push(std::string_view text, bool is_shown);
  // Returns how many shown bytes come before the stop that `byte` completes, or npos.
  size_t Advance(char byte, bool is_shown);
  // How many shown bytes are before anything that may still become a stop.
  size_t Settle();
  // Returns what is held of the first `count` shown bytes.
  std::string Release(size_t count);

  std::vector<Pattern> patterns_;
  std::deque<Place> places_;  // Of the latest bytes: as many as any pattern has matched.
  size_t shown_ = 0;          // Bytes pushed to be shown, of which `held_` is the end.
  std::string held_;
  bool may_stop_ = true;
  bool stopped_ = false;
  std::string stop_;
};

}  // namespace reprise
