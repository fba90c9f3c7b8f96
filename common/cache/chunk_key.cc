#include "common/cache/chunk_key.h"

#include <algorithm>

namespace reprise {

ChunkKey RootKey(std::string_view fingerprint, int chunk_tokens, std::string_view tenant,
                 std::string_view cache_salt) {
  return Sha256()
      .AddField("reprise chunk root")
      .AddField(fingerprint)
      .AddInteger(chunk_tokens)
      .AddField(tenant)
      .AddField(cache_salt)
      .Finish();
}

std::vector<ChunkKey> ChunkKeys(const ChunkKey& parent, std::span<const TokenId> tokens,
                                int chunk_tokens) {
  std::vector<ChunkKey> keys(tokens.size() / chunk_tokens);
  Sha256 hasher;
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = hasher.Add(std::as_bytes(std::span(i == 0 ? parent : keys[i - 1])))
                  .Add(std::as_bytes(tokens.subspan(i * chunk_tokens, chunk_tokens)))
                  .Finish();
  }
  return keys;
}

int CacheGrid::ResumeOffset(int canonical_match, int prompt_tokens) const {
  const int usable = std::min(canonical_match, prompt_tokens - 1);
  return usable < keep_min ? 0 : usable / chunk_tokens * chunk_tokens;
}

}  // namespace reprise
