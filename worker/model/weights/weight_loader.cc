#include "worker/model/weights/weight_loader.h"

#include <algorithm>
#include <thread>

#include "worker/model/weights/parallel.h"

namespace reprise {
namespace {

// Enough to keep a fast disk busy.
constexpr unsigned kMostLoadingThreads = 8;

}  // namespace

int64_t BytesOf(const WeightSpec& spec) {
  int64_t of_row = int64_t{sizeof(Bf16)} * spec.inputs;
  if (spec.format == WeightFormat::kFp8)
    of_row = spec.inputs + sizeof(float) * spec.scales_per_row();
  if (spec.format == WeightFormat::kNvfp4)
    of_row = spec.inputs / 2 + spec.scales_per_row() + sizeof(float);
  return of_row * spec.rows();
}

StatusOr<Buffer> WeightLoader::Vector(std::initializer_list<TensorWindow> windows) {
  if (backend_ == nullptr) return nullptr;
  std::vector<Bf16> values;
  for (const TensorWindow& window : windows) {
    ASSIGN_OR_RETURN(const std::vector<Bf16> part, source_.Read(window));
    values.insert(values.end(), part.begin(), part.end());
  }
  return Upload(std::as_bytes(std::span(values)));
}

StatusOr<Buffer> WeightLoader::FloatVector(const TensorInfo& tensor) {
  if (backend_ == nullptr) return nullptr;
  ASSIGN_OR_RETURN(const std::vector<float> values, source_.ReadFloats(tensor));
  return Upload(std::as_bytes(std::span(values)));
}

StatusOr<Buffer> WeightLoader::Upload(std::span<const std::byte> bytes) {
  ASSIGN_OR_RETURN(Buffer buffer, backend_->Allocate(std::ssize(bytes)));
  RETURN_IF_ERROR(backend_->CopyToDevice(bytes, buffer.get()));
  return buffer;
}

StatusOr<std::unique_ptr<Weight>> WeightLoader::Stack(WeightSpec spec,
                                                      const std::vector<TensorWindow>& windows) {
  spec.inputs = windows.front().columns.size();
  int rows = 0;
  for (const TensorWindow& window : windows) rows += window.rows.size();
  spec.outputs = rows / spec.experts;
  spec.format = FormatFor(spec, windows);
  spec.fp8_inputs = fp8_activations_ && std::ranges::any_of(windows, [&](const TensorWindow& each) {
                      return source_.FormatOf(each.tensor) == WeightFormat::kFp8;
                    });
  if (spec.fp8_inputs && spec.format != WeightFormat::kFp8) {
    return Unimplemented(
        "--activations fp8 cannot serve {}: it is fused with a tensor of another format, or "
        "--slices cuts it inside a block of {} inputs",
        windows.front().tensor.name, kFp8Block);
  }
  return Make(spec, windows);
}

StatusOr<std::unique_ptr<Weight>> WeightLoader::Heads(const std::vector<TensorWindow>& windows,
                                                      Orientation orientation) {
  WeightSpec spec{.outputs = windows.front().rows.size(),
                  .inputs = windows.front().columns.size(),
                  .experts = static_cast<int>(windows.size())};
  if (orientation == Orientation::kTransposed) std::swap(spec.outputs, spec.inputs);
  return Make(spec, windows, orientation);
}

StatusOr<std::unique_ptr<Weight>> WeightLoader::Vocabulary(const TensorInfo& tensor, Range ids) {
  const Range stored = {std::min(ids.begin, tensor.rows), std::min(ids.end, tensor.rows)};
  ASSIGN_OR_RETURN(
      std::unique_ptr<Weight> weight,
      Make({WeightUse::kVocabulary, ids.size(), tensor.columns}, {RowsOf(tensor, stored)}));
  if (const int64_t missing = ids.size() - stored.size(); weight != nullptr && missing > 0) {
    RETURN_IF_ERROR(weight->Write(stored.size(), std::vector<Bf16>(missing * tensor.columns)));
  }
  return weight;
}

WeightFormat WeightLoader::FormatFor(const WeightSpec& spec,
                                     const std::vector<TensorWindow>& windows) const {
  const WeightFormat format = source_.FormatOf(windows.front().tensor);
  const int block = WeightSpec{.format = format}.block();
  const auto cuts_block = [&](int column) {
    const TensorWindow& first = windows.front();
    const int stored = first.columns.begin + column;
    return stored % block != 0 && (stored != first.tensor.columns || format != WeightFormat::kFp8);
  };
  const auto differs = [&](const TensorWindow& each) {
    return source_.FormatOf(each.tensor) != format;
  };
  const bool serves = !cuts_block(0) && !cuts_block(spec.inputs) &&
                      std::ranges::none_of(spec.slice_ends, cuts_block) &&
                      std::ranges::none_of(windows, differs);
  return serves ? format : WeightFormat::kBf16;
}

StatusOr<std::unique_ptr<Weight>> WeightLoader::Make(const WeightSpec& spec,
                                                     const std::vector<TensorWindow>& windows,
                                                     Orientation orientation) {
  bytes_ += BytesOf(spec);
  if (backend_ == nullptr) return nullptr;
  StatusOr<std::unique_ptr<Weight>> weight = backend_->MakeWeight(spec);
  if (!weight.ok()) return WithContext(weight.status(), windows.front().tensor.name);
  for (int row = 0; const TensorWindow& window : windows) {
    if (window.rows.size() > 0 && spec.inputs > 0) {
      fills_.push_back({window, weight->get(), row, orientation});
    }
    row += (orientation == Orientation::kTransposed ? window.columns : window.rows).size();
  }
  return weight;
}

Status WeightLoader::FillAll() const {
  const auto threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostLoadingThreads);
  return RunInParallel(std::ssize(fills_), static_cast<int>(threads),
                       [this](int index) { return Run(fills_[index]); });
}

Status WeightLoader::Run(const Fill& fill) const {
  if (fill.orientation == Orientation::kAsStored) {
    return source_.Fill(fill.window, *fill.weight, fill.first_row);
  }
  ASSIGN_OR_RETURN(const std::vector<Bf16> stored, source_.Read(fill.window));
  const size_t rows = fill.window.rows.size();
  const size_t columns = fill.window.columns.size();
  std::vector<Bf16> transposed(stored.size());
  for (size_t i = 0; i < stored.size(); ++i)
    transposed[i % columns * rows + i / columns] = stored[i];
  return fill.weight->Write(fill.first_row, transposed);
}

}  // namespace reprise
