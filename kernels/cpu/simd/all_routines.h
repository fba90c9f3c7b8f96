// Included last by each instruction set's file, which has defined REPRISE_CPU_TARGET and the names
// that portable.cc explains.
#pragma once

#include "kernels/cpu/simd/adapters.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/delta.h"
#include "kernels/cpu/simd/logits.h"
#include "kernels/cpu/simd/product.h"
#include "kernels/cpu/simd/rows.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

extern const Routines kRoutines;
constinit const Routines kRoutines = {
    .multiply = Multiply,
    .adapt = Adapt,
    .widen = ConvertRow<Bf16, float>,
    .round = ConvertRow<float, Bf16>,
    .normalize = NormalizeRow<Bf16>,
    .add_to_residual = AddToResidual,
    .transform_head = TransformHead,
    .attend_span = AttendSpan,
    .merge_span = MergeSpan,
    .finish_softmax = FinishSoftmax,
    .delta = {SiluInPlace, UpdateMatrix},
    .scan = Scan,
    .hash = Hash,
    .temper = Temper,
    .weigh = Weigh,
};

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
