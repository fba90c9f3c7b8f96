// Lets the Python tests drive the tokenizer: one JSON request a line in, one answer a line out.
//
//   {"load": PATH}                                      {"vocab_size": N}
//   {"text": T, "ranges": [[B, E]], "post_process": P}  {"ids": [...]}, by way of a memo
//   {"ids": [...], "keep_special": K}                   {"pieces": [...]}, the last from Finish
//
// A failure is answered with {"error": MESSAGE}.
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/text/segment_memo.h"
#include "common/text/stream_decoder.h"
#include "common/text/tokenizer.h"

namespace reprise {
namespace {

class TokenizerProbe {
 public:
  StatusOr<Json> Answer(const std::string& line) {
    ASSIGN_OR_RETURN(const Json request, ParseJson(line));
    if (request.contains("load")) return Load(request["load"].get<std::string>());
    return request.contains("text") ? Encode(request) : Decode(request);
  }

 private:
  StatusOr<Json> Load(const std::string& path) {
    ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
    ASSIGN_OR_RETURN(tokenizer_, Tokenizer::FromJson(content));
    return Json{{"vocab_size", tokenizer_->vocab_size()}};
  }

  StatusOr<Json> Encode(const Json& request) {
    std::vector<ByteRange> ranges;
    for (const Json& range : request["ranges"]) ranges.push_back({range[0], range[1]});
    ASSIGN_OR_RETURN(
        const std::vector<TokenId> ids,
        tokenizer_->Encode(
            request["text"].get<std::string>(),
            {.message_ranges = ranges, .post_process = request["post_process"], .memo = &memo_}));
    return Json{{"ids", ids}};
  }

  StatusOr<Json> Decode(const Json& request) const {
    StreamDecoder decoder(*tokenizer_, request["keep_special"]);
    std::vector<std::string> pieces;
    for (const Json& id : request["ids"]) pieces.push_back(decoder.Push(id));
    pieces.push_back(decoder.Finish());
    return Json{{"pieces", pieces}};
  }

  std::unique_ptr<Tokenizer> tokenizer_;
  SegmentMemo memo_{1 << 20};
};

}  // namespace
}  // namespace reprise

int main() {
  std::ios::sync_with_stdio(false);
  reprise::TokenizerProbe probe;
  for (std::string line; std::getline(std::cin, line);) {
    const auto answer = probe.Answer(line);
    // Unlike DumpJson, dump() does not repair text: it throws on any that is not UTF-8.
    std::cout
        << answer.value_or(reprise::Json{{"error", reprise::MessageOf(answer.status())}}).dump()
        << '\n'
        << std::flush;
  }
}
