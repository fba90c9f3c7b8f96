// What the two AVX-512 instruction sets share. Included after REPRISE_BEGIN_TARGET.
#pragma once

namespace reprise::cpu::REPRISE_CPU_TARGET {

constexpr int kLanes = 16;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

inline Floats Fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline Words LoadHalves(const void* from) {
  return Words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(from))));
}
inline void StoreHalves(Words words, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtepi32_epi16(__m512i(words)));
}

inline Words LoadBytes(const void* from) {
  return Words(_mm512_cvtepu8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from))));
}

inline Floats LoadFp8Over256(const void* from) {
  const __m256i halves = _mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  return _mm512_cvtph_ps(_mm256_slli_epi16(halves, 7) & ~_mm256_set1_epi16(0x4000));
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
