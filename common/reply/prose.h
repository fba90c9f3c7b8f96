#pragma once

#include <string>
#include <utility>

#include "common/reply/cursor.h"

namespace reprise {

// Writes text that marks may interrupt. White space next to a mark is dropped, since the template
// puts it back, so white space waits until it is known what follows.
class Prose {
 public:
  void Add(char c, std::string& out) {
    if (IsWhiteSpace(c)) {
      space_ += c;
      return;
    }
    // After a mark, white space still has to part the text from any that came before.
    if (has_text_ || !follows_mark_) out += space_;
    out += c;
    space_.clear();
    has_text_ = true;
    follows_mark_ = false;
  }

  void AddMark() {
    space_.clear();
    follows_mark_ = true;
  }

  // Call it when no mark can follow the white space that waits.
  void Flush(std::string& out) {
    if (!follows_mark_) out += std::exchange(space_, "");
  }

 private:
  std::string space_;
  bool has_text_ = false;
  bool follows_mark_ = false;  // Nothing but white space has come since.
};

}  // namespace reprise
