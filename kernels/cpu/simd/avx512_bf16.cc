#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/routines.h"

#define REPRISE_CPU_TARGET avx512_bf16
#define REPRISE_CPU_ROUNDS_TO_BF16
REPRISE_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,fma")

#include "kernels/cpu/simd/avx512_vectors.h"

namespace reprise::cpu::avx512_bf16 {

constexpr int kTileRows = 8;
constexpr int kTileSums = 16;

using Factor = Bf16;
inline Floats AddProducts(Floats sums, Words operands, const Factor* factors) {
  uint32_t pair = 0;
  std::memcpy(&pair, factors, sizeof pair);
  return _mm512_dpbf16_ps(sums, __m512bh(operands), __m512bh(Words{} + pair));
}

}  // namespace reprise::cpu::avx512_bf16

#include "kernels/cpu/simd/all_routines.h"

REPRISE_END_TARGET

#endif
