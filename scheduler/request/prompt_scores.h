#pragma once

#include <string>

#include "common/base/sha256.h"
#include "common/base/token.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/request/reply_stream.h"

namespace reprise {

class Tokenizer;

// Passes the scores of a prompt's tokens on to the client, from however many workers they come.
// Not thread-safe.
class PromptScores {
 public:
  using Tokens = google::protobuf::RepeatedPtrField<v1::GeneratedToken>;

  // `resolved` has a `score_from`. `tokenizer` may be null. It and `stream` outlive the object.
  PromptScores(const v1::WorkerGenerateRequest& resolved, const Tokenizer* tokenizer,
               ReplyStream& stream)
      : tokenizer_(tokenizer),
        stream_(stream),
        next_(resolved.score_from()),
        end_(resolved.prompt_size()) {}

  // For the prompt's first token, which has no score.
  void WriteFirst(TokenId id);
  // Writes as many of the leading `tokens` as are the prompt's, and returns how many.
  int Write(const Tokens& tokens);

  int next() const { return next_; }  // An index into the prompt.
  bool complete() const { return next_ == end_; }
  // Call it once.
  std::string Digest() { return ToHex(digest_.Finish()); }

 private:
  void Describe(const v1::GeneratedToken& token, v1::GenerateResponse& response) const;

  const Tokenizer* const tokenizer_;
  ReplyStream& stream_;
  int next_;
  const int end_;
  Sha256 digest_;
};

}  // namespace reprise
