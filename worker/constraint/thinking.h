#pragma once

#include <string>
#include <string_view>

#include "worker/constraint/constraint.h"

namespace reprise {

// How far a reply has come in its thinking. A plain value.
class Thinking {
 public:
  // `budget` outlives this and its copies. With none, the thinking is over.
  explicit Thinking(const ThinkingBudget* budget);

  bool over() const { return phase_ == Phase::kOver; }
  // Whether its tokens are used up. Then it is to be closed, and has had `closed()` tokens of that.
  bool spent() const { return phase_ == Phase::kOpen && tokens_ >= budget_->tokens; }
  int closed() const { return closed_; }

  // The reply goes on with a token that the model chose, or with the next one of the closing.
  void Note(std::string_view bytes);
  void NoteClosing();

 private:
  enum class Phase { kUnknown, kOpen, kOver };

  const ThinkingBudget* budget_;
  Phase phase_;
  std::string recent_;  // The bytes in which a marker may have begun.
  int tokens_ = 0;
  int closed_ = 0;
};

}  // namespace reprise
