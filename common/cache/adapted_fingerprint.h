#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/base/sha256.h"

namespace reprise {

// The fingerprint of a request with the adapter of this hash, and so the root of its chunks' keys.
// With an empty hash it is the model's own. The recipe is permanent.
inline std::string AdaptedFingerprint(std::string_view fingerprint, std::string_view adapter_hash) {
  if (adapter_hash.empty()) return std::string(fingerprint);
  const Sha256Digest digest = Sha256()
                                  .AddField("reprise adapted fingerprint")
                                  .AddField(fingerprint)
                                  .AddField(adapter_hash)
                                  .Finish();
  return ToHex(std::span(digest).first(16));
}

}  // namespace reprise
