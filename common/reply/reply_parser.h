#pragma once

#include <string_view>

#include "common/reply/answer_parser.h"
#include "common/reply/reasoning_splitter.h"

namespace reprise {

// A reply goes through `splitter`, and what that returns goes through `answer`. Stop strings come
// between the two. By default, everything is text, unchanged.
struct ReplyParser {
  bool IsMark(std::string_view token) const {
    return splitter.IsMark(token) || answer.IsMark(token);
  }

  ReasoningSplitter splitter;
  AnswerParser answer;
};

}  // namespace reprise
