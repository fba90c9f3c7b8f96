// The ways in which checkpoints store a quantised matrix. Each has a file: fp8_tensors.cc,
// nvfp4_tensors.cc, mxfp4_tensors.cc and int4_tensors.cc.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/checkpoint/safetensors.h"
#include "worker/model/weights/tensor_info.h"

namespace reprise {

// Reads matrices of one format. Thread-safe, and each thread keeps the memory that it reads into. A
// NaN among a matrix's values or scales is DATA_LOSS.
class QuantisedReader {
 public:
  virtual ~QuantisedReader() = default;

  virtual WeightFormat format() const = 0;
  // Whether the matrix and its scales have their shapes and types. Only then may it be read.
  virtual Status Check(const Safetensors& files, const TensorInfo& tensor) const = 0;
  // All columns of `rows`, widened.
  virtual Status Widen(const Safetensors& files, const TensorInfo& tensor, Range rows,
                       std::vector<Bf16>& out) const = 0;
  // `weight` has this format, and the window's columns cut none of its blocks.
  virtual Status Write(const Safetensors& files, const TensorWindow& window, Weight& weight,
                       int first_row) const = 0;
};

const QuantisedReader& Fp8Reader();
const QuantisedReader& Nvfp4Reader();
const QuantisedReader& Mxfp4Reader();
const QuantisedReader& Int4Reader();

// The reader for what `files` holds of the matrix. Null if that is not quantised, or is nothing.
const QuantisedReader* FindReader(const Safetensors& files, const TensorInfo& tensor);

// The widest WeightSpec::int4_block that can hold a matrix of Int4Reader().
int Int4BlockIn(const Safetensors& files, const TensorInfo& tensor);

// Whether a tensor of this name only serves a quantised matrix. Scales for activations and the KV
// cache count, though nothing reads them.
bool IsPartOfQuantised(std::string_view name);

// For the readers.

// The name of the matrix "X.weight" with `part` in place of "weight".
std::string NameOfPart(const TensorInfo& tensor, std::string_view part);
// The blocks that `range` touches.
Range BlocksOf(Range range, int block);
// The highest of the bytes, counting only the bits of `mask`. 0 if there are none.
uint8_t HighestByte(std::span<const std::byte> bytes, uint8_t mask = 0xFF);
Status CheckNumbers(const TensorInfo& tensor, std::span<const Fp8> codes,
                    std::span<const float> scales);

}  // namespace reprise
