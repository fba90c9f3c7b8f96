#pragma once

#include <memory>
#include <utility>

#include "kernels/contract/backend.h"

namespace reprise {

// Passes every call on to `real`, for a subclass that wraps the forward passes which it compiles.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    return real_->Compile(spec, std::move(forward));
  }
  std::string arithmetic() const override { return real_->arithmetic(); }
  std::string description() const override { return real_->description(); }
  bool asynchronous() const override { return real_->asynchronous(); }
  StatusOr<int64_t> FreeBytes() const override { return real_->FreeBytes(); }
  int64_t ProgramBytes(const ProgramSpec& spec) const override { return real_->ProgramBytes(spec); }
  StatusOr<Buffer> Allocate(int64_t bytes) override { return real_->Allocate(bytes); }
  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override {
    return real_->MakeWeight(std::move(spec));
  }
  Status CopyToDevice(std::span<const std::byte> host, void* device) override {
    return real_->CopyToDevice(host, device);
  }
  Status CopyToHost(const void* device, std::span<std::byte> host) override {
    return real_->CopyToHost(device, host);
  }
  StatusOr<Buffer> AllocatePinned(int64_t bytes) override { return real_->AllocatePinned(bytes); }
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) override {
    return real_->MakeCopyQueue(direction);
  }
  int KvIndex(const KvLayout& layout, KvPart part, int slot, int dim) const override {
    return real_->KvIndex(layout, part, slot, dim);
  }

 private:
  const std::unique_ptr<Backend> real_;
};

}  // namespace reprise
