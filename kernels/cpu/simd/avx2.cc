#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/routines.h"

#define REPRISE_CPU_TARGET avx2
REPRISE_BEGIN_TARGET("avx2,fma,f16c")

namespace reprise::cpu::avx2 {

constexpr int kLanes = 8;
constexpr int kTileRows = 5;
constexpr int kTileSums = 10;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

inline Floats Fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

inline Words LoadHalves(const void* from) {
  return Words(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from))));
}
inline void StoreHalves(Words words, void* to) {
  const auto both = __m256i(words);
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm_packus_epi32(_mm256_castsi256_si128(both),
                                                               _mm256_extracti128_si256(both, 1)));
}

inline Words LoadBytes(const void* from) {
  return Words(_mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
}

inline Floats LoadFp8Over256(const void* from) {
  // Widening copies the sign, and of the two copies that survive the shift only one is wanted.
  const __m128i halves = _mm_cvtepi8_epi16(_mm_loadl_epi64(static_cast<const __m128i*>(from)));
  return _mm256_cvtph_ps(_mm_slli_epi16(halves, 7) & ~_mm_set1_epi16(0x4000));
}

using Factor = float;
inline Floats AddProducts(Floats sums, Words operands, const Factor* factor) {
  return Fma(Floats(operands), _mm256_set1_ps(*factor), sums);
}

}  // namespace reprise::cpu::avx2

#include "kernels/cpu/simd/all_routines.h"

REPRISE_END_TARGET

#endif
