#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace reprise {

using Sha256Digest = std::array<uint8_t, 32>;

// An incremental SHA-256. Not thread-safe.
class Sha256 {
 public:
  Sha256();

  Sha256& Add(std::span<const std::byte> bytes);
  Sha256& Add(std::string_view bytes) { return Add(std::as_bytes(std::span(bytes))); }
  // Adds eight little-endian bytes.
  Sha256& AddInteger(uint64_t value);
  // Adds the length and then the bytes, so that neighbouring fields cannot run into each other.
  Sha256& AddField(std::string_view bytes) { return AddInteger(bytes.size()).Add(bytes); }

  // Returns the digest and starts afresh. Reusing a hasher is cheaper than making another.
  Sha256Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Lower-case hexadecimal.
std::string ToHex(std::span<const uint8_t> bytes);

}  // namespace reprise
