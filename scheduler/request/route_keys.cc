#include "scheduler/request/route_keys.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/cache/adapted_fingerprint.h"
#include "common/cache/chunk_key.h"
#include "scheduler/fleet/pool.h"

namespace reprise {
namespace {

std::string_view BytesOf(const google::protobuf::RepeatedField<TokenId>& ids) {
  return {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(TokenId)};
}

// A prompt shorter than the part that is looked at changes its opening as it grows, but is cheap to
// compute again.
std::string_view OpeningOf(const v1::GenerateRequest& request) {
  constexpr size_t kOpeningBytes = 4096;
  const auto& messages = request.chat().messages();
  const auto question = std::ranges::find(messages, "user", &v1::Message::role);
  const std::string_view whole = question != messages.end() ? question->content()
                                 : request.has_text()       ? request.text()
                                                            : BytesOf(request.tokens().ids());
  return whole.substr(0, kOpeningBytes);
}

}  // namespace

PromptKeys KeysOf(const v1::WorkerGenerateRequest& request, std::span<const int> chunk_sizes) {
  // The rows that give scores are computed whatever is cached.
  const int reusable = request.score_from() > 0 ? request.score_from() - 1 : request.prompt_size();
  const std::span<const TokenId> tokens(request.prompt().data(), reusable);
  PromptKeys prompt = {.tokens = request.prompt_size(),
                       .hash = absl::Hash<std::string_view>()(BytesOf(request.prompt()))};
  if (request.bypass_cache()) return prompt;
  for (const int chunk_tokens : chunk_sizes) {
    const ChunkKey root = RootKey(AdaptedFingerprint(request.fingerprint(), request.adapter()),
                                  chunk_tokens, request.tenant(), request.cache_salt());
    PromptKeys::OnGrid& grid = prompt.grids.emplace_back();
    grid.chunk_tokens = chunk_tokens;
    for (const ChunkKey& key : ChunkKeys(root, tokens, chunk_tokens)) {
      grid.keys.push_back(ToIndexKey(key.data()));
    }
  }
  return prompt;
}

uint64_t AffinityOf(const v1::GenerateRequest& request, const Caller& caller) {
  const std::string& name =
      request.conversation_id().empty() ? caller.routing_hint : request.conversation_id();
  return StableHash(caller.tenant->name, name.empty() ? OpeningOf(request) : name);
}

}  // namespace reprise
