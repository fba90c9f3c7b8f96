#ifdef __aarch64__

#include <arm_neon.h>

#include "kernels/cpu/routines.h"

#define REPRISE_CPU_TARGET neon

// Arm's bf16 instructions round in other ways than x86's, so products widen their operands.
namespace reprise::cpu::neon {

constexpr int kLanes = 4;
constexpr int kTileRows = 5;
constexpr int kTileSums = 20;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

inline Floats Fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

inline Words LoadHalves(const void* from) {
  uint16x4_t halves;
  std::memcpy(&halves, from, sizeof halves);
  return vmovl_u16(halves);
}
inline void StoreHalves(Words words, void* to) {
  const uint16x4_t halves = vmovn_u32(words);
  std::memcpy(to, &halves, sizeof halves);
}

inline uint8x8_t FourBytes(const void* from) {
  uint32_t bytes = 0;
  std::memcpy(&bytes, from, sizeof bytes);
  return vreinterpret_u8_u32(vdup_n_u32(bytes));
}

inline Words LoadBytes(const void* from) {
  return vmovl_u16(vget_low_u16(vmovl_u8(FourBytes(from))));
}

inline Floats LoadFp8Over256(const void* from) {
  // Widening copies the sign, and of the two copies that survive the shift only one is wanted.
  const int16x4_t halves = vget_low_s16(vshll_n_s8(vreinterpret_s8_u8(FourBytes(from)), 7));
  return vcvt_f32_f16(vreinterpret_f16_s16(vbic_s16(halves, vdup_n_s16(0x4000))));
}

using Factor = float;
inline Floats AddProducts(Floats sums, Words operands, const Factor* factor) {
  return vfmaq_n_f32(sums, Floats(operands), *factor);
}

}  // namespace reprise::cpu::neon

#include "kernels/cpu/simd/all_routines.h"

#endif
