#pragma once

#include "kernels/contract/backend.h"

namespace reprise {

// A backend whose device is this process's memory, and whose steps run inside Launch. Several
// threads may share one, each with programs of its own.
class HostBackend : public Backend {
 public:
  bool asynchronous() const final { return false; }
  StatusOr<int64_t> FreeBytes() const final;
  StatusOr<Buffer> Allocate(int64_t bytes) final;
  Status CopyToDevice(std::span<const std::byte> host, void* device) final;
  Status CopyToHost(const void* device, std::span<std::byte> host) final;
  StatusOr<Buffer> AllocatePinned(int64_t bytes) final;
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) final;
};

// A weight in this process's memory. A subclass decides where each element lies.
class HostWeight : public Weight {
 public:
  using Weight::Weight;

  // INTERNAL unless `spec` is consistent, and UNIMPLEMENTED if its format cannot serve its use.
  static Status Check(const WeightSpec& spec);

  Status Write(int first_row, std::span<const Bf16> rows) final;
  Status WriteFp8(int first_row, std::span<const Fp8> rows, std::span<const float> scales) final;
  Status WriteNvfp4(int first_row, std::span<const Fp4Pair> rows, std::span<const Fp8> scales,
                    float tensor_scale) final;
  Status WriteInt4(int first_row, std::span<const Int4Pair> rows, std::span<const float> scales,
                   std::span<const uint8_t> zeros) final;
  Status WriteMxfp4(int first_row, std::span<const Fp4Pair> rows,
                    std::span<const PowerOfTwo> scales) final;
  Status Randomize(int first_row, int rows, const RandomTensor& source) final;

  // A row is spec().inputs elements.
  virtual void ReadRow(int row, Bf16* out) const = 0;

 private:
  virtual void WriteRow(int row, const Bf16* values) = 0;
  virtual void WriteFp8Row(int row, const Fp8* values, const float* scales) = 0;
  virtual void WriteNvfp4Row(int row, const Fp4Pair* values, const Fp8* scales,
                             float tensor_scale) = 0;
  virtual void WriteInt4Row(int row, const Int4Pair* values, const float* scales,
                            const uint8_t* zeros) = 0;
  virtual void WriteMxfp4Row(int row, const Fp4Pair* values, const PowerOfTwo* scales) = 0;

  Status CheckRows(int first_row, int64_t rows) const;
  // How many rows `elements` and `scales` make, if they may be written.
  StatusOr<int> CountRows(int first_row, WeightFormat format, int64_t elements,
                          int64_t scales) const;
  void RandomizeRow(int row, const RandomTensor& source, int source_row);
};

}  // namespace reprise
