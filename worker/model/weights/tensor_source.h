// Where weights come from: a checkpoint's files, or a seed.
#pragma once

#include <utility>
#include <vector>

#include "common/base/range.h"
#include "common/checkpoint/safetensors.h"
#include "kernels/contract/weight.h"
#include "worker/model/weights/named_format.h"
#include "worker/model/weights/tensor_info.h"

namespace reprise {

// Thread-safe.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual WeightFormat FormatOf(const TensorInfo& tensor) const = 0;
  // The widest WeightSpec::int4_block that can hold a tensor in kInt4.
  virtual int Int4BlockOf(const TensorInfo& tensor) const = 0;

  // The window's elements, row-major, and widened if they are quantised. For small windows.
  virtual Status Read(const TensorWindow& window, std::vector<Bf16>& out) const = 0;
  // A bias or a gain, not rounded.
  virtual StatusOr<std::vector<float>> ReadFloats(const TensorInfo& tensor) const = 0;

  // Makes the window the rows of `weight` from `first_row` on, in a few MiB of host memory, which
  // the calling thread keeps for its next call. The weight is in bf16, or else in the tensor's
  // format and the window's columns cut no block.
  virtual Status Fill(const TensorWindow& window, Weight& weight, int first_row) const = 0;

 protected:
  // Fill, by way of Read.
  Status FillWithBf16(const TensorWindow& window, Weight& weight, int first_row) const;
};

// Tensors in bf16, fp16 or fp32, rounded to bf16, or quantised. Only those that pass Check may be
// read.
class StoredTensors final : public TensorSource {
 public:
  explicit StoredTensors(Safetensors files) : files_(std::move(files)) {}

  const Safetensors& files() const { return files_; }
  // As Safetensors::Adopt. Not thread-safe.
  void Adopt(Safetensors other, std::string_view prefix) { files_.Adopt(std::move(other), prefix); }

  bool Has(const TensorInfo& tensor) const;
  // Whether the tensor is there, with its shape and in a type that can be read.
  Status Check(const TensorInfo& tensor) const;
  // Whether two tensors of one shape are the same in bf16.
  StatusOr<bool> AreEqual(const TensorInfo& first, const TensorInfo& second) const;

  WeightFormat FormatOf(const TensorInfo& tensor) const override;
  int Int4BlockOf(const TensorInfo& tensor) const override;
  Status Read(const TensorWindow& window, std::vector<Bf16>& out) const override;
  StatusOr<std::vector<float>> ReadFloats(const TensorInfo& tensor) const override;
  Status Fill(const TensorWindow& window, Weight& weight, int first_row) const override;

 private:
  Safetensors files_;
};

// An element depends on its tensor's name and its index there. Gains lie around 1, the rest around
// 0.
class RandomTensors final : public TensorSource {
 public:
  explicit RandomTensors(float deviation, NamedFormat named = {})
      : deviation_(deviation), named_(std::move(named)) {}

  WeightFormat FormatOf(const TensorInfo& tensor) const override;
  int Int4BlockOf(const TensorInfo& tensor) const override;
  Status Read(const TensorWindow& window, std::vector<Bf16>& out) const override;
  StatusOr<std::vector<float>> ReadFloats(const TensorInfo& tensor) const override;
  Status Fill(const TensorWindow& window, Weight& weight, int first_row) const override;

 private:
  RandomTensor Generator(const TensorWindow& window) const;

  float deviation_;
  NamedFormat named_;
};

}  // namespace reprise
