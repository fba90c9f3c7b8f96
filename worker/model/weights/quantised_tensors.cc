#include "worker/model/weights/quantised_tensors.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/ceil_div.h"

namespace reprise {

const QuantisedReader* FindReader(const Safetensors& files, const TensorInfo& tensor) {
  if (tensor.kind != TensorKind::kMatrix) return nullptr;
  const Safetensors::Tensors& stored = files.tensors();
  if (const auto plain = stored.find(tensor.name); plain != stored.end()) {
    if (plain->second.dtype == "F8_E4M3") return &Fp8Reader();
    return plain->second.dtype == "U8" ? &Nvfp4Reader() : nullptr;
  }
  if (const auto packed = stored.find(NameOfPart(tensor, "weight_packed"));
      packed != stored.end()) {
    return packed->second.dtype == "U8" ? &Nvfp4Reader() : &Int4Reader();
  }
  if (stored.contains(NameOfPart(tensor, "weight_blocks"))) return &Mxfp4Reader();
  return stored.contains(NameOfPart(tensor, "qweight")) ? &Int4Reader() : nullptr;
}

bool IsPartOfQuantised(std::string_view name) {
  constexpr std::string_view kEndings[] = {
      "_scale",   "_scale_inv", "_scale_2", "_zero_point", ".weight_packed", ".weight_shape",
      ".qweight", ".qzeros",    ".scales",  "g_idx",       ".weight_blocks", ".weight_scales"};
  return std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
}

std::string NameOfPart(const TensorInfo& tensor, std::string_view part) {
  return tensor.name.substr(0, tensor.name.rfind('.') + 1).append(part);
}

Range BlocksOf(Range range, int block) { return {range.begin / block, CeilDiv(range.end, block)}; }

uint8_t HighestByte(std::span<const std::byte> bytes, uint8_t mask) {
  // At -O2, GCC makes vector instructions only of a loop whose length it knows.
  constexpr size_t kLanes = 16;
  std::array<uint8_t, kLanes> highest{};
  const auto note = [&](size_t lane) {
    highest[lane] = std::max<uint8_t>(highest[lane], std::to_integer<uint8_t>(bytes[lane]) & mask);
  };
  for (; bytes.size() >= kLanes; bytes = bytes.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) note(lane);
  }
  for (size_t lane = 0; lane < bytes.size(); ++lane) note(lane);
  return std::ranges::max(highest);
}

Status CheckNumbers(const TensorInfo& tensor, std::span<const Fp8> codes,
                    std::span<const float> scales) {
  const auto usable = [](float scale) { return std::abs(scale) < kFp8ScaleLimit; };
  // Without its sign, NaN is the highest code.
  const bool has_nan = IsFp8NaN({HighestByte(std::as_bytes(codes), 0x7F)});
  if (!has_nan && std::ranges::all_of(scales, usable)) return OkStatus();
  return DataLoss("{} or its scales hold NaN, or a scale of {} or more", tensor.name,
                  kFp8ScaleLimit);
}

}  // namespace reprise
