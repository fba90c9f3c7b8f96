#pragma once

#include <memory>
#include <vector>

#include "kernels/contract/backend.h"
#include "worker/model/weights/tensor_source.h"

namespace reprise {

inline TensorWindow RowsOf(const TensorInfo& tensor, Range rows) {
  const int first = tensor.fused ? tensor.fused->first_row : 0;
  return {tensor.Stored(), {first + rows.begin, first + rows.end}, {0, tensor.columns}};
}
inline TensorWindow Whole(const TensorInfo& tensor) { return RowsOf(tensor, {0, tensor.rows}); }
inline TensorWindow ColumnsOf(const TensorInfo& tensor, Range columns) {
  TensorWindow window = Whole(tensor);
  window.columns = columns;
  return window;
}

// Makes weights one by one, and then fills them all in parallel.
class WeightLoader {
 public:
  // With a null `backend` it reads nothing and returns null for everything, but counts the bytes.
  WeightLoader(Backend* backend, const TensorSource& source, bool fp8_activations = false)
      : backend_(backend), source_(source), fp8_activations_(fp8_activations) {}

  int64_t bytes() const { return bytes_; }
  WeightFormat FormatOf(const TensorInfo& tensor) const { return source_.FormatOf(tensor); }

  // Gains or biases, end to end. Filled at once.
  StatusOr<Buffer> Vector(const std::vector<TensorWindow>& windows);
  StatusOr<Buffer> Vector(const TensorInfo& tensor) { return Vector(std::vector{Whole(tensor)}); }
  // The same, not rounded to bf16.
  StatusOr<Buffer> FloatVector(const TensorInfo& tensor);
  StatusOr<Buffer> Integers(std::span<const int32_t> values);
  StatusOr<Buffer> Zeros(int count);  // In bf16.
  // A vector of one element, for the host.
  StatusOr<float> Scalar(const TensorInfo& tensor);

  // Equally wide windows, one below another, shared equally between `spec.experts`. The weight
  // keeps their format where they agree on one that can serve. Otherwise it is widened to bf16,
  // which costs memory and changes no result. With FP8 activations it would, so that is refused.
  StatusOr<std::unique_ptr<Weight>> Stack(WeightSpec spec,
                                          const std::vector<TensorWindow>& windows);

  // Stack, for a weight to which adapters apply: one matrix that Multiply, MultiplyGated or
  // MultiplySliced takes the step's rows through. Every use of its tensors must be of this kind.
  StatusOr<std::unique_ptr<Weight>> StackAdaptable(WeightSpec spec,
                                                   const std::vector<TensorWindow>& windows);
  // No adapter applies to the weights that follow, such as a draft head's.
  void EndAdaptable() { adapting_ = false; }
  // The windows of each of those weights' AdaptedBlocks, which are of one tensor.
  const std::vector<std::vector<TensorWindow>>& adapted_blocks() const { return adapted_blocks_; }

  // A bf16 weight for MultiplyHeads, with one small window for each head.
  enum class Orientation { kAsStored, kTransposed };
  StatusOr<std::unique_ptr<Weight>> Heads(const std::vector<TensorWindow>& windows,
                                          Orientation orientation);

  // Rows past the tensor's end are zeros.
  StatusOr<std::unique_ptr<Weight>> Vocabulary(const TensorInfo& tensor, Range ids);

  Status FillAll() const;

 private:
  struct Fill {
    TensorWindow window;
    Weight* weight;
    int first_row;
    Orientation orientation;
  };

  void ChooseFormat(WeightSpec& spec, const std::vector<TensorWindow>& windows) const;
  StatusOr<Buffer> Upload(std::span<const std::byte> bytes);
  StatusOr<std::unique_ptr<Weight>> Make(const WeightSpec& spec,
                                         const std::vector<TensorWindow>& windows,
                                         Orientation orientation = Orientation::kAsStored);
  void Plan(const Fill& fill);
  Status Run(const Fill& fill) const;

  Backend* const backend_;
  const TensorSource& source_;
  const bool fp8_activations_;
  std::vector<Fill> fills_;
  std::vector<std::vector<TensorWindow>> adapted_blocks_;
  bool adapting_ = true;
  int64_t bytes_ = 0;
};

// What a weight takes on a backend, to within its padding.
int64_t BytesOf(const WeightSpec& spec);

}  // namespace reprise
