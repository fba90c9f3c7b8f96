// Runs a ReplyParser as the scheduler does, for its tests and its fuzzer.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/reply/reply_parser.h"

namespace reprise {

struct ParsedReply {
  std::string reasoning;
  AnswerParts answer;  // With one piece for each call.
  int whole_calls = 0;

  bool operator==(const ParsedReply&) const = default;
};

inline ReplyParser MakeParser(ReplyFormat format, ReplyStart start, const std::vector<Tool>& tools,
                              const AnswerParser::Options& options = {}) {
  return {ReasoningSplitter(format, start), AnswerParser(*format.calls, tools, options)};
}

inline void FeedPiece(ReplyParser& parser, std::string_view piece, ParsedReply& reply) {
  parser.answer.Feed(parser.splitter.Feed(piece, reply.reasoning), reply.answer);
}

inline ParsedReply ParseReply(ReplyParser parser, const std::vector<std::string_view>& pieces) {
  ParsedReply reply;
  for (const std::string_view piece : pieces) FeedPiece(parser, piece, reply);
  parser.answer.Feed(parser.splitter.Finish(reply.reasoning), reply.answer);
  parser.answer.Finish(reply.answer);
  reply.whole_calls = parser.answer.whole_calls();
  return reply;
}

}  // namespace reprise
