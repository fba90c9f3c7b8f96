// What the routines need of an instruction set, in plain C++ with the vectors of GCC and Clang.
// The other sets' files define the same names to mean the same.
#include "kernels/cpu/routines.h"

#define REPRISE_CPU_TARGET portable

namespace reprise::cpu::portable {

constexpr int kLanes = 4;
// The product kernel takes this many rows at once, and keeps this many vectors of sums.
constexpr int kTileRows = 4;
constexpr int kTileSums = 8;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

// a * b + c, rounded once.
inline Floats Fma(Floats a, Floats b, Floats c) {
  return Floats{fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                fmaf(a[3], b[3], c[3])};
}

// Between 16-bit numbers in memory and lanes that hold the same numbers.
inline Words LoadHalves(const void* from) {
  Halves halves;
  std::memcpy(&halves, from, sizeof halves);
  return __builtin_convertvector(halves, Words);
}
inline void StoreHalves(Words words, void* to) {
  const Halves halves = __builtin_convertvector(words, Halves);
  std::memcpy(to, &halves, sizeof halves);
}

inline Words LoadBytes(const void* from) {
  const auto* bytes = static_cast<const uint8_t*>(from);
  return Words{bytes[0], bytes[1], bytes[2], bytes[3]};
}

// FP8 numbers divided by 256, which is what reading their bits as fp16 gives.
inline Floats LoadFp8Over256(const void* from) {
  const auto* values = static_cast<const Fp8*>(from);
  return Floats{Fp8ToFloat(values[0]), Fp8ToFloat(values[1]), Fp8ToFloat(values[2]),
                Fp8ToFloat(values[3])} /
         256;
}

// A product's rows reach the kernel as these, and each lane of `operands` is as many of the
// weight's numbers as fit it: one widened, or where factors are bf16, a pair.
using Factor = float;
inline Floats AddProducts(Floats sums, Words operands, const Factor* factor) {
  return Fma(Floats(operands), *factor - Floats{}, sums);
}

}  // namespace reprise::cpu::portable

#include "kernels/cpu/simd/all_routines.h"
