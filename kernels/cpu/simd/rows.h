// Norms, the residual and the rotation of heads.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

template <typename From, typename To>
void ConvertRow(const From* values, int count, To* out) {
  for (int i = 0; i < count; i += kLanes) Store(Load(values + i, count - i), out + i, count - i);
}

template <typename T>
void NormalizeRow(const T* x, int width, const RmsNorm& norm, T* out) {
  WideSum squares{};
  for (int i = 0; i < width; i += kLanes) {
    const Floats values = Load(x + i, width - i);
    Floats& sum = squares.vectors[i / kLanes % WideSum::kVectors];
    sum = Fma(values, values, sum);
  }
  const float scale = 1.0F / std::sqrt(Total(squares) / static_cast<float>(width) + norm.epsilon);
  for (int i = 0; i < width; i += kLanes) {
    const Floats gain = Load(norm.gain + i, width - i);
    Store(Load(x + i, width - i) * scale * (norm.adds_one ? gain + 1.0F : gain), out + i,
          width - i);
  }
}

inline void AddToResidual(const Parts& parts, int row, Bf16* residual) {
  const int width = parts.first.columns;
  for (int i = 0; i < width; i += kLanes) {
    const int left = width - i;
    Floats sum = Load(parts[0].Row(row) + i, left);
    for (int part = 1; part < parts.count; ++part) sum += Load(parts[part].Row(row) + i, left);
    if (parts.bias != nullptr) sum = Rounded(sum) + Load(parts.bias + i, left);
    Store(Load(residual + i, left) + Rounded(sum), residual + i, left);
  }
}

inline void Rotate(float* head, int half, const float* cosines_then_sines) {
  for (int i = 0; i < half; i += kLanes) {
    const int left = half - i;
    const Floats cos = Load(cosines_then_sines + i, left);
    const Floats sin = Load(cosines_then_sines + half + i, left);
    const Floats u = Load(head + i, left);
    const Floats v = Load(head + half + i, left);
    Store(Fma(u, cos, -(v * sin)), head + i, left);
    Store(Fma(v, cos, u * sin), head + half + i, left);
  }
}

inline void TransformHead(Bf16* head, int head_dim, const Bf16* bias, const RmsNorm& norm,
                          const float* rotation) {
  alignas(64) float values[kMaxHeadDim];
  for (int i = 0; i < head_dim; i += kLanes) {
    const Floats loaded = Load(head + i, head_dim - i);
    Store(bias != nullptr ? loaded + Load(bias + i, head_dim - i) : loaded, values + i);
  }
  if (norm.gain != nullptr) NormalizeRow(values, head_dim, norm, values);
  if (rotation != nullptr) Rotate(values, head_dim / 2, rotation);
  ConvertRow(values, head_dim, head);
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
