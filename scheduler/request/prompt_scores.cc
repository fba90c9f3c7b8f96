#include "scheduler/request/prompt_scores.h"

#include <algorithm>
#include <utility>

#include "scheduler/request/token_evidence.h"

namespace reprise {

void PromptScores::Describe(const v1::GeneratedToken& token, v1::GenerateResponse& response) const {
  v1::TokenLogprobs& entry = *response.mutable_scores()->add_tokens();
  DescribeLogprobs(token, tokenizer_, entry);
  entry.set_hidden(tokenizer_ == nullptr || tokenizer_->IsSpecial(token.id()));
}

void PromptScores::WriteFirst(TokenId id) {
  v1::GeneratedToken token;
  token.set_id(id);
  v1::GenerateResponse response;
  Describe(token, response);
  stream_.Write(std::move(response));
}

int PromptScores::Write(const Tokens& tokens) {
  // So that no message nears the 4 MiB at which clients refuse one.
  constexpr int kTokensInAMessage = 1024;
  const int count = std::min(tokens.size(), end_ - next_);
  for (int first = 0; first < count; first += kTokensInAMessage) {
    v1::GenerateResponse response;
    for (int i = first; i < std::min(first + kTokensInAMessage, count); ++i) {
      AddToDigest(tokens[i], digest_);
      Describe(tokens[i], response);
    }
    stream_.Write(std::move(response));
  }
  next_ += count;
  return count;
}

}  // namespace reprise
