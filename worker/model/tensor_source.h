// Where weights come from: a checkpoint's files, or a seed.
#pragma once

#include <utility>
#include <vector>

#include "common/model/safetensors.h"
#include "kernels/contract/weight.h"
#include "worker/model/decoder_tensors.h"
#include "worker/model/shard.h"

namespace reprise {

// A rectangle of a tensor.
struct TensorWindow {
  TensorInfo tensor;
  Range rows;
  Range columns;
};

// Thread-safe.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  // The window's elements, row-major. For small windows.
  virtual StatusOr<std::vector<Bf16>> Read(const TensorWindow& window) const = 0;

  // Makes the window the rows of `weight` from `first_row` on, in a few MiB of host memory.
  virtual Status Fill(const TensorWindow& window, Weight& weight, int first_row) const = 0;
};

// Tensors in bf16, fp16 or fp32, rounded to bf16. Only those that pass Check may be read.
class StoredTensors final : public TensorSource {
 public:
  explicit StoredTensors(Safetensors files) : files_(std::move(files)) {}

  const Safetensors& files() const { return files_; }

  // Whether the tensor is there, with its shape and in a type that can be read.
  Status Check(const TensorInfo& tensor) const;
  // Whether two tensors of one shape are the same in bf16.
  StatusOr<bool> AreEqual(const TensorInfo& first, const TensorInfo& second) const;

  StatusOr<std::vector<Bf16>> Read(const TensorWindow& window) const override;
  Status Fill(const TensorWindow& window, Weight& weight, int first_row) const override;

 private:
  Safetensors files_;
};

// An element depends on its tensor's name and its index there. Gains lie around 1, the rest around
// 0.
class RandomTensors final : public TensorSource {
 public:
  explicit RandomTensors(float deviation) : deviation_(deviation) {}

  StatusOr<std::vector<Bf16>> Read(const TensorWindow& window) const override;
  Status Fill(const TensorWindow& window, Weight& weight, int first_row) const override;

 private:
  RandomTensor Generator(const TensorWindow& window) const;

  float deviation_;
};

}  // namespace reprise
