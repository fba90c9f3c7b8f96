// What a client is told of a worker's token, whether that was picked or scored.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <string>

#include "common/base/sha256.h"
#include "common/text/tokenizer.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"

namespace reprise {

// As Finish.digest defines.
inline void AddToDigest(const v1::GeneratedToken& token, Sha256& digest) {
  static_assert(std::endian::native == std::endian::little);
  const TokenId id = token.id();
  digest.Add(std::as_bytes(std::span(&id, 1))).AddInteger(token.logits_hash());
}

// Sets all but `hidden`. `tokenizer` may be null.
inline void DescribeLogprobs(const v1::GeneratedToken& token, const Tokenizer* tokenizer,
                             v1::TokenLogprobs& out) {
  const auto describe = [tokenizer](auto& entry, TokenId id, float logprob) {
    entry.set_token_id(id);
    entry.set_logprob(logprob);
    if (tokenizer != nullptr) entry.set_token_bytes(std::string(tokenizer->Bytes(id)));
  };
  describe(out, token.id(), token.logprob());
  out.set_rank(token.rank());
  for (int i = 0; i < std::min(token.top_ids_size(), token.top_logprobs_size()); ++i) {
    describe(*out.add_top(), token.top_ids(i), token.top_logprobs(i));
  }
}

}  // namespace reprise
