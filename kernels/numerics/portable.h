// The headers of this folder define arithmetic that every backend shares. They use only
// operations that IEEE 754 rounds exactly, so they give the same bits on any CPU and GPU.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define REPRISE_HOST_DEVICE __host__ __device__
#else
#define REPRISE_HOST_DEVICE
#endif

namespace reprise {

REPRISE_HOST_DEVICE inline uint32_t BitsOf(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

REPRISE_HOST_DEVICE inline float FloatFromBits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

REPRISE_HOST_DEVICE inline bool IsFinite(float value) {
  return (BitsOf(value) & 0x7F800000U) != 0x7F800000U;
}

// A bijection in which every input bit reaches every output bit: SplitMix64's finaliser.
REPRISE_HOST_DEVICE constexpr uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// The `counter`th 64 random bits of the stream `key`.
REPRISE_HOST_DEVICE constexpr uint64_t RandomBits(uint64_t key, uint64_t counter) {
  return Mix64(key + (counter + 1) * 0x9E3779B97F4A7C15ULL);
}

}  // namespace reprise
