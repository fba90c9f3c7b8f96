#pragma once

#include <openssl/rand.h>

#include <cstdint>

#include "common/base/status.h"

namespace reprise {

// From a cryptographic generator, so that one tenant's draws tell it nothing of another's.
inline uint64_t SecureRandomBits() {
  uint64_t bits = 0;
  REPRISE_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(&bits), sizeof(bits)) == 1);
  return bits;
}

}  // namespace reprise
