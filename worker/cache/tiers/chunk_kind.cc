#include "worker/cache/tiers/chunk_kind.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace reprise {

uint64_t ChunkKind::Hash() const {
  const std::string text = fmt::format("{} {} {} {} {}", kStoreFormat, fingerprint, chunk_tokens,
                                       layout, image.model_bytes);
  return XXH3_64bits(text.data(), text.size());
}

}  // namespace reprise
