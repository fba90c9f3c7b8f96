// Which stored or fetched chunks a worker can use.
#pragma once

#include <cstdint>
#include <string>

namespace reprise {

// Of the folder that docs/reference/kv-format.md defines.
inline constexpr uint32_t kStoreFormat = 1;

// Whose state an image carries after the model's. Any other value is the hash of a trained drafter.
enum class DrafterTag : uint64_t {
  kNone = 0,
  kOwnHead = 1,  // The draft head in the model's checkpoint.
};

// An image is the model's section and then the drafter's. Each is a multiple of 4096 bytes.
struct ImageShape {
  int64_t model_bytes = 0;
  int64_t drafter_bytes = 0;
  DrafterTag tag = DrafterTag::kOwnHead;  // If there are any.

  int64_t bytes() const { return model_bytes + drafter_bytes; }
  DrafterTag drafter() const { return drafter_bytes > 0 ? tag : DrafterTag::kNone; }
};

// Whether an image with the state of `held` will do for a worker that drafts with `needed`. One
// that needs no state leaves it unread.
inline bool Suffices(DrafterTag held, DrafterTag needed) {
  return needed == DrafterTag::kNone || needed == held;
}

struct ChunkKind {
  std::string fingerprint;
  int chunk_tokens = 0;
  ImageShape image;
  uint64_t layout = 0;  // A hash of the order of an image's elements.

  // Equal where the model's sections are interchangeable. It leaves the drafter out.
  uint64_t Hash() const;
};

}  // namespace reprise
