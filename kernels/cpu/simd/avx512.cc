#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/routines.h"

#define REPRISE_CPU_TARGET avx512
REPRISE_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma")

#include "kernels/cpu/simd/avx512_vectors.h"

namespace reprise::cpu::avx512 {

constexpr int kTileRows = 12;
constexpr int kTileSums = 24;

using Factor = float;
inline Floats AddProducts(Floats sums, Words operands, const Factor* factor) {
  return Fma(Floats(operands), _mm512_set1_ps(*factor), sums);
}

}  // namespace reprise::cpu::avx512

#include "kernels/cpu/simd/all_routines.h"

REPRISE_END_TARGET

#endif
