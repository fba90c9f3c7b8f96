#include "worker/model/weights/weight_loader.h"

#include <algorithm>
#include <numeric>

#include "kernels/host/machine.h"
#include "worker/model/weights/parallel.h"
#include "worker/model/weights/split_rows.h"

namespace reprise {
namespace {

// A core copies a few GB/s out of the page cache, and a bus carries about 50.
constexpr int kMostLoadingThreads = 16;
// Threads share a larger window, or all would wait for the one that has the vocabulary.
constexpr int kMostFillElements = 1 << 24;

}  // namespace

int64_t BytesOf(const WeightSpec& spec) {
  int64_t of_row = int64_t{sizeof(Bf16)} * spec.inputs;
  if (spec.format == WeightFormat::kFp8)
    of_row = spec.inputs + sizeof(float) * spec.scales_per_row();
  if (spec.format == WeightFormat::kNvfp4)
    of_row = spec.inputs / 2 + spec.scales_per_row() + sizeof(float);
  if (spec.format == WeightFormat::kInt4)
    of_row = spec.inputs / 2 + (sizeof(float) + 1) * spec.scales_per_row();
  if (spec.format == WeightFormat::kMxfp4) of_row = spec.inputs / 2 + spec.scales_per_row();
  return of_row * spec.rows();
}

StatusOr<Buffer> WeightLoader::Vector(const std::vector<TensorWindow>& windows) {
  if (backend_ == nullptr) return nullptr;
  std::vector<Bf16> values;
  for (std::vector<Bf16> part; const TensorWindow& window : windows) {
    RETURN_IF_ERROR(source_.Read(window, part));
    values.insert(values.end(), part.begin(), part.end());
  }
  return Upload(std::as_bytes(std::span(values)));
}

StatusOr<Buffer> WeightLoader::FloatVector(const TensorInfo& tensor) {
  if (backend_ == nullptr) return nullptr;
  ASSIGN_OR_RETURN(const std::vector<float> values, source_.ReadFloats(tensor));
  return Upload(std::as_bytes(std::span(values)));
}

StatusOr<Buffer> WeightLoader::Integers(std::span<const int32_t> values) {
  if (backend_ == nullptr) return nullptr;
  return Upload(std::as_bytes(values));
}

StatusOr<Buffer> WeightLoader::Zeros(int count) {
  if (backend_ == nullptr) return nullptr;
  return backend_->Allocate(count * int64_t{sizeof(Bf16)});
}

StatusOr<float> WeightLoader::Scalar(const TensorInfo& tensor) {
  if (backend_ == nullptr) return 0;
  ASSIGN_OR_RETURN(const std::vector<float> values, source_.ReadFloats(tensor));
  return values.front();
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
  ChooseFormat(spec, windows);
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

StatusOr<std::unique_ptr<Weight>> WeightLoader::StackAdaptable(
    WeightSpec spec, const std::vector<TensorWindow>& windows) {
  if (!adapting_) return Stack(std::move(spec), windows);
  AdaptedBlocks& blocks = spec.adapted;
  blocks.first = static_cast<int>(adapted_blocks_.size());
  for (int end = 0; const TensorWindow& window : windows) {
    if (blocks.count == 0 || spec.use == WeightUse::kGated ||
        window.tensor.name != adapted_blocks_.back().back().tensor.name) {
      REPRISE_CHECK(blocks.count < kMaxAdaptedBlocks);
      ++blocks.count;
      adapted_blocks_.emplace_back();
    }
    adapted_blocks_.back().push_back(window);
    blocks.ends[blocks.count - 1] = end += window.rows.size();
  }
  return Stack(std::move(spec), windows);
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

void WeightLoader::ChooseFormat(WeightSpec& spec, const std::vector<TensorWindow>& windows) const {
  const TensorWindow& first = windows.front();
  const WeightFormat format = source_.FormatOf(first.tensor);
  const auto differs = [&](const TensorWindow& each) {
    return source_.FormatOf(each.tensor) != format;
  };
  if (format == WeightFormat::kBf16 || std::ranges::any_of(windows, differs)) return;

  // The widest block that no slice cuts. Only FP8 has short last blocks.
  int block = WeightSpec{.format = format}.block();
  const auto cut_at = [&](int column) {
    const int stored = first.columns.begin + column;
    if (stored != first.tensor.columns || format != WeightFormat::kFp8)
      block = std::gcd(block, stored);
  };
  cut_at(0);
  cut_at(spec.inputs);
  std::ranges::for_each(spec.slice_ends, cut_at);
  if (format == WeightFormat::kInt4) {
    for (const TensorWindow& window : windows)
      block = std::gcd(block, source_.Int4BlockOf(window.tensor));
    spec.int4_block = std::max(block, kLeastInt4Block);
  }
  spec.format = format;
  if (block != spec.block()) spec.format = WeightFormat::kBf16;
}

StatusOr<std::unique_ptr<Weight>> WeightLoader::Make(const WeightSpec& spec,
                                                     const std::vector<TensorWindow>& windows,
                                                     Orientation orientation) {
  bytes_ += BytesOf(spec);
  if (backend_ == nullptr) return nullptr;
  StatusOr<std::unique_ptr<Weight>> weight = backend_->MakeWeight(spec);
  if (!weight.ok()) return WithContext(weight.status(), windows.front().tensor.name);
  for (int row = 0; const TensorWindow& window : windows) {
    if (window.rows.size() > 0 && spec.inputs > 0) Plan({window, weight->get(), row, orientation});
    row += (orientation == Orientation::kTransposed ? window.columns : window.rows).size();
  }
  return weight;
}

void WeightLoader::Plan(const Fill& fill) {
  if (fill.orientation == Orientation::kTransposed) return fills_.push_back(fill);
  const TensorWindow& window = fill.window;
  for (const Range rows : SplitRows(window.rows, window.columns.size(), kMostFillElements)) {
    Fill& part = fills_.emplace_back(fill);
    part.window.rows = rows;
    part.first_row += rows.begin - window.rows.begin;
  }
}

Status WeightLoader::FillAll() const {
  return RunInParallel(std::ssize(fills_), std::min(UsableCores(), kMostLoadingThreads),
                       [this](int index) { return Run(fills_[index]); });
}

Status WeightLoader::Run(const Fill& fill) const {
  if (fill.orientation == Orientation::kAsStored) {
    return source_.Fill(fill.window, *fill.weight, fill.first_row);
  }
  thread_local std::vector<Bf16> stored;
  thread_local std::vector<Bf16> transposed;
  RETURN_IF_ERROR(source_.Read(fill.window, stored));
  const size_t rows = fill.window.rows.size();
  const size_t columns = fill.window.columns.size();
  transposed.resize(stored.size());
  for (size_t column = 0; column < columns; ++column) {
    for (size_t row = 0; row < rows; ++row) {
      transposed[column * rows + row] = stored[row * columns + column];
    }
  }
  return fill.weight->Write(fill.first_row, transposed);
}

}  // namespace reprise
