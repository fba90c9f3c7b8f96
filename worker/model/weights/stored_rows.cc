#include "worker/model/weights/stored_rows.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/numerics/bf16.h"

namespace reprise {
namespace {

// Exact for every fp16 number, the subnormal ones included.
float WidenFp16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return FloatFromBits(sign | 0x7F800000U | (magnitude << 13));
  return FloatFromBits(sign | BitsOf(FloatFromBits(magnitude << 13) * 0x1p112F));
}

}  // namespace

Status CheckStored(const Safetensors& files, const std::string& name,
                   std::initializer_list<std::string_view> types,
                   const std::vector<int64_t>& shape) {
  const auto entry = files.tensors().find(name);
  if (entry == files.tensors().end()) return NotFound("the weights lack {}", name);
  const StoredTensor& stored = entry->second;
  if (std::ranges::count(types, stored.dtype) == 0) {
    return Unimplemented("{} is stored as {}, and must be {}", name, stored.dtype,
                         fmt::join(types, " or "));
  }
  if (stored.shape != shape) {
    return InvalidArgument("{} has the shape {}, and config.json implies {}", name, stored.shape,
                           shape);
  }
  return OkStatus();
}

Status GatherRuns(const Safetensors& files, const StoredTensor& stored, int64_t first, int64_t step,
                  int64_t run_bytes, std::span<std::byte> out) {
  // Passing over more than this costs more than another read.
  constexpr int64_t kMostSkippedBytes = 4096;
  // Runs that are read with their gaps must still be in the core's cache when they are picked out.
  constexpr int64_t kBatchBytes = 256 << 10;
  if (out.empty()) return OkStatus();
  if (step == run_bytes) return files.Read(stored, first, out);
  const int64_t runs = std::ssize(out) / run_bytes;
  const int64_t batch = kBatchBytes / step;
  if (step - run_bytes > kMostSkippedBytes || batch <= 1) {
    for (int64_t run = 0; run < runs; ++run) {
      RETURN_IF_ERROR(
          files.Read(stored, first + run * step, out.subspan(run * run_bytes, run_bytes)));
    }
    return OkStatus();
  }
  thread_local std::vector<std::byte> with_gaps(kBatchBytes);
  for (int64_t begin = 0; begin < runs; begin += batch) {
    const int64_t count = std::min(batch, runs - begin);
    const std::span read = std::span(with_gaps).first((count - 1) * step + run_bytes);
    RETURN_IF_ERROR(files.Read(stored, first + begin * step, read));
    for (int64_t run = 0; run < count; ++run) {
      std::memcpy(&out[(begin + run) * run_bytes], &read[run * step], run_bytes);
    }
  }
  return OkStatus();
}

Status ReadFloatRows(const Safetensors& files, const std::string& name, Range rows, Range columns,
                     std::vector<float>& out) {
  const std::string& type = files.tensors().at(name).dtype;
  if (type == "F32") return ReadRows(files, name, rows, columns, out);
  thread_local std::vector<uint16_t> halves;
  RETURN_IF_ERROR(ReadRows(files, name, rows, columns, halves));
  out.resize(halves.size());
  std::ranges::transform(halves, out.begin(), [fp16 = type == "F16"](uint16_t bits) {
    return fp16 ? WidenFp16(bits) : ToFloat({bits});
  });
  return OkStatus();
}

}  // namespace reprise
