#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "worker/engine/request.h"

namespace reprise {

// A request's tokens: its prompt, and then its reply as far as the host has seen it.
class Transcript {
 public:
  // Takes `prompt`, `generated` and `stop_ids` out of the request.
  Transcript(Request& request, int max_context)
      : prompt_length_(request.prompt.size()),
        max_length_(std::min<int64_t>(int64_t{prompt_length_} + request.max_tokens, max_context)),
        tokens_(std::exchange(request.prompt, {})),
        stop_ids_(std::exchange(request.stop_ids, {})) {
    const std::vector<TokenId> generated = std::exchange(request.generated, {});
    tokens_.insert(tokens_.end(), generated.begin(), generated.end());
    std::ranges::sort(stop_ids_);
  }

  std::span<const TokenId> tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }
  int prompt_length() const { return prompt_length_; }
  int max_length() const { return max_length_; }

  bool IsStop(TokenId token) const { return std::ranges::binary_search(stop_ids_, token); }
  void Append(TokenId token) { tokens_.push_back(token); }
  // For a request that only caches the first `length` tokens, and has no reply to limit.
  void KeepForWarming(int length, int max_context) {
    tokens_.resize(length);
    max_length_ = max_context;
  }

 private:
  const int prompt_length_;
  int max_length_;
  std::vector<TokenId> tokens_;
  std::vector<TokenId> stop_ids_;
};

}  // namespace reprise
