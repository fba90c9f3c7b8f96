#pragma once

#include <cstdint>

#include "kernels/contract/backend.h"

namespace reprise {

// Stands in for a GPU that holds nothing and runs nothing. It counts what a model asks of it, so a
// plan follows from the real loader, for whatever model and format that supports.
class TallyBackend : public Backend {
 public:
  int64_t taken_bytes() const { return taken_bytes_; }

  std::string arithmetic() const override { return "none"; }
  std::string description() const override { return "a planned GPU"; }
  bool asynchronous() const override { return true; }

  StatusOr<int64_t> FreeBytes() const override;  // More than any model needs.
  // An estimate of the CUDA backend's, which itself needs a GPU to ask.
  int64_t ProgramBytes(const ProgramSpec& spec) const override;
  StatusOr<Buffer> Allocate(int64_t bytes) override;
  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override;
  Status CopyToDevice(std::span<const std::byte>, void*) override { return OkStatus(); }

  Status CopyToHost(const void*, std::span<std::byte>) override { return NotReal(); }
  int KvIndex(const KvLayout&, KvPart, int, int) const override { return 0; }
  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec&, ForwardPass) override {
    return NotReal();
  }
  StatusOr<Buffer> AllocatePinned(int64_t) override { return NotReal(); }
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection) override { return NotReal(); }

 private:
  static Status NotReal() { return Unimplemented("a planned GPU only counts bytes"); }

  int64_t taken_bytes_ = 0;
  int64_t largest_product_bytes_ = 0;
};

}  // namespace reprise
