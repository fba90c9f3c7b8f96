// Hopper's asynchronous matrix products, which four warps (a warpgroup) issue together.
//
// Each is sums (64 x N) += left (64 x 16) * right (16 x N). Warp w holds rows 16w to 16w + 15 in
// MultiplyAdd's layout, and the results have MultiplyAdd's bits.
#pragma once

#include "kernels/cuda/device/tma.cuh"

namespace reprise::cuda {

inline constexpr int kGroupRows = 64;
inline constexpr int kWarpRows = kGroupRows / kGroupWarps;

// Names an operand that starts at `address` in a BoxTile. `next_tile_bytes` leads to the tile with
// the next 64 columns, for a right operand whose N runs along a row.
__device__ inline uint64_t Operand(SharedAddress address, int next_tile_bytes = 16) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kNextEightRows = uint64_t{kTileAlignment / 16} << 32;
  return kSwizzle128 | kNextEightRows | (next_tile_bytes / 16) << 16 | (address & 0x3FFFF) / 16;
}

// The operand `bytes` further on. Only the low word changes, which spares a 64-bit addition.
__device__ inline uint64_t Advanced(uint64_t operand, int bytes) {
  return (operand & ~uint64_t{0xFFFFFFFF}) | (static_cast<uint32_t>(operand) + bytes / 16);
}

// The operand whose terms start at `column`, where each 64 columns are a BoxTile of `panel_bytes`.
__device__ inline uint64_t AtColumn(uint64_t operand, int column, int panel_bytes) {
  return Advanced(operand,
                  column / kBoxColumns * panel_bytes + column % kBoxColumns * sizeof(Bf16));
}

// Comes between any other use of the registers and the products that name them.
__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void EndProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most the newest `kPending` groups of products are unfinished.
template <int kPending>
__device__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that products finish late. This keeps it from moving a use of `sums`
// across a neighbouring BeginProducts or AwaitProducts.
__device__ inline void Pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }

template <int kCount>
__device__ void Pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) Pin(sum);
}

__device__ inline void Pin(Fragments& fragments) {
#pragma unroll
  for (Bf16Pair& pair : fragments.matrix) asm volatile("" : "+r"(pair)::"memory");
}

// Moves registers between warpgroups: the one that only issues copies needs few.
template <int kRegisters>
__device__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// PTX names every accumulator in the instruction, so each N needs a statement of its own.
#define REPRISE_NAMES_4 "%0,%1,%2,%3"
#define REPRISE_NAMES_8 REPRISE_NAMES_4 ",%4,%5,%6,%7"
#define REPRISE_NAMES_16 REPRISE_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define REPRISE_NAMES_32 \
  REPRISE_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define REPRISE_NAMES_48 \
  REPRISE_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define REPRISE_NAMES_64 \
  REPRISE_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define REPRISE_NAMES_80 \
  REPRISE_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define REPRISE_NAMES_96 \
  REPRISE_NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define REPRISE_NAMES_112 \
  REPRISE_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define REPRISE_NAMES_120 REPRISE_NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define REPRISE_NAMES_128 REPRISE_NAMES_120 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define REPRISE_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define REPRISE_SUMS_8(i) REPRISE_SUMS_4(i), REPRISE_SUMS_4(i + 4)
#define REPRISE_SUMS_16(i) REPRISE_SUMS_8(i), REPRISE_SUMS_8(i + 8)
#define REPRISE_SUMS_32(i) REPRISE_SUMS_16(i), REPRISE_SUMS_16(i + 16)
#define REPRISE_SUMS_48(i) REPRISE_SUMS_32(i), REPRISE_SUMS_16(i + 32)
#define REPRISE_SUMS_64(i) REPRISE_SUMS_32(i), REPRISE_SUMS_32(i + 32)
#define REPRISE_SUMS_80(i) REPRISE_SUMS_64(i), REPRISE_SUMS_16(i + 64)
#define REPRISE_SUMS_96(i) REPRISE_SUMS_64(i), REPRISE_SUMS_32(i + 64)
#define REPRISE_SUMS_112(i) REPRISE_SUMS_64(i), REPRISE_SUMS_48(i + 64)
#define REPRISE_SUMS_128(i) REPRISE_SUMS_64(i), REPRISE_SUMS_64(i + 64)

// Where an operand in shared memory has its 16 terms.
enum class Terms { kAlongRows, kDownColumns };
// What becomes of the sums' earlier values.
enum class Earlier { kDiscard, kKeep };

// The right operand is in shared memory, and the left one there or in registers. `a` to `g` are the
// numbers of the statement's operands that follow the sums.
#define REPRISE_INSTRUCTION(n, count) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" REPRISE_NAMES_##count "}, "
#define REPRISE_GROUP_MULTIPLY_ADD(n, count, a, b, c, d, e, f, g)                                 \
  template <Earlier kEarlier = Earlier::kKeep, Terms kLeft = Terms::kAlongRows,                   \
            Terms kRight = Terms::kAlongRows>                                                     \
  __device__ void GroupMultiplyAdd(uint64_t left, uint64_t right, float (&sums)[count]) {         \
    asm volatile(REPRISE_INSTRUCTION(n, count) "%" #a ", %" #b ", %" #c ", 1, 1, %" #d ", %" #e   \
                                               ";"                                                \
                 : REPRISE_SUMS_##count(0)                                                        \
                 : "l"(left), "l"(right), "n"(static_cast<int>(kEarlier)),                        \
                   "n"(static_cast<int>(kLeft)), "n"(static_cast<int>(kRight)));                  \
  }                                                                                               \
  template <Terms kRight = Terms::kAlongRows, Earlier kEarlier = Earlier::kKeep>                  \
  __device__ void GroupMultiplyAdd(const Fragments& left, uint64_t right, float (&sums)[count]) { \
    asm volatile(REPRISE_INSTRUCTION(n, count) "{%" #a ", %" #b ", %" #c ", %" #d "}, %" #e       \
                                               ", %" #g ", 1, 1, %" #f ";"                        \
                 : REPRISE_SUMS_##count(0)                                                        \
                 : "r"(left.matrix[0]), "r"(left.matrix[1]), "r"(left.matrix[2]),                 \
                   "r"(left.matrix[3]), "l"(right), "n"(static_cast<int>(kRight)),                \
                   "n"(static_cast<int>(kEarlier)));                                              \
  }
REPRISE_GROUP_MULTIPLY_ADD(8, 4, 4, 5, 6, 7, 8, 9, 10)
REPRISE_GROUP_MULTIPLY_ADD(16, 8, 8, 9, 10, 11, 12, 13, 14)
REPRISE_GROUP_MULTIPLY_ADD(32, 16, 16, 17, 18, 19, 20, 21, 22)
REPRISE_GROUP_MULTIPLY_ADD(64, 32, 32, 33, 34, 35, 36, 37, 38)
REPRISE_GROUP_MULTIPLY_ADD(96, 48, 48, 49, 50, 51, 52, 53, 54)
REPRISE_GROUP_MULTIPLY_ADD(128, 64, 64, 65, 66, 67, 68, 69, 70)
REPRISE_GROUP_MULTIPLY_ADD(160, 80, 80, 81, 82, 83, 84, 85, 86)
REPRISE_GROUP_MULTIPLY_ADD(192, 96, 96, 97, 98, 99, 100, 101, 102)
REPRISE_GROUP_MULTIPLY_ADD(224, 112, 112, 113, 114, 115, 116, 117, 118)
REPRISE_GROUP_MULTIPLY_ADD(256, 128, 128, 129, 130, 131, 132, 133, 134)

// The same for 32 terms in FP8. The tensor cores add these with fewer bits than fp32 has.
#define REPRISE_GROUP_MULTIPLY_ADD_FP8(n, count, a, b, c)                                          \
  template <Earlier kEarlier = Earlier::kKeep>                                                     \
  __device__ void GroupMultiplyAddFp8(uint64_t left, uint64_t right, float (&sums)[count]) {       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n                                            \
                 "k32.f32.e4m3.e4m3 {" REPRISE_NAMES_##count "}, %" #a ", %" #b ", %" #c ", 1, 1;" \
                 : REPRISE_SUMS_##count(0)                                                         \
                 : "l"(left), "l"(right), "n"(static_cast<int>(kEarlier)));                        \
  }
REPRISE_GROUP_MULTIPLY_ADD_FP8(16, 8, 8, 9, 10)
REPRISE_GROUP_MULTIPLY_ADD_FP8(32, 16, 16, 17, 18)
REPRISE_GROUP_MULTIPLY_ADD_FP8(64, 32, 32, 33, 34)
REPRISE_GROUP_MULTIPLY_ADD_FP8(96, 48, 48, 49, 50)
REPRISE_GROUP_MULTIPLY_ADD_FP8(128, 64, 64, 65, 66)

// An N past the hardware's 256 takes two instructions.
template <typename Left, int kCount>
  requires(kCount > 128)
__device__ void GroupMultiplyAdd(const Left& left, uint64_t right, float (&sums)[kCount]) {
  GroupMultiplyAdd(left, right, reinterpret_cast<float (&)[128]>(sums[0]));
  GroupMultiplyAdd(left, Advanced(right, 256 * BoxTile::kRowBytes),
                   reinterpret_cast<float (&)[kCount - 128]>(sums[128]));
}

}  // namespace reprise::cuda
