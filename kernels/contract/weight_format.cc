#include "kernels/contract/weight_format.h"

namespace reprise {

std::string_view NameOf(WeightFormat format) {
  constexpr std::string_view kNames[] = {"bf16", "FP8", "NVFP4", "INT4", "MXFP4"};
  return kNames[static_cast<int>(format)];
}

Status CheckFormat(const WeightSpec& spec) {
  if (spec.format == WeightFormat::kBf16) return OkStatus();
  const bool fp8 = spec.format == WeightFormat::kFp8;
  const std::string_view name = NameOf(spec.format);
  if (spec.block() < kLeastInt4Block || kMostInt4Block % spec.block() != 0) {
    return Internal("blocks of {} inputs", spec.block());
  }
  if (spec.use == WeightUse::kVocabulary) {
    return Unimplemented("an embedding, a head or a router cannot be in {}", name);
  }
  for (const int end :
       spec.use == WeightUse::kSliced ? spec.slice_ends : std::vector{spec.inputs}) {
    // Only FP8 has short last blocks.
    if (end % spec.block() != 0 && !(fp8 && end == spec.inputs)) {
      return Unimplemented("a slice ends at column {}, inside one of {}'s blocks of {}", end, name,
                           spec.block());
    }
  }
  return OkStatus();
}

}  // namespace reprise
