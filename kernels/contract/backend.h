// A device that holds weights and runs steps.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/contract/copy_queue.h"
#include "kernels/contract/operations.h"

namespace reprise {

// A model's forward pass. Given equal rows() and outputs() it must make the same calls, for a
// backend may record it once and replay it. It skips GatherOutputs and all that follows when
// outputs() is 0.
using ForwardPass = std::function<void(Operations&)>;

inline constexpr int kMaxStepsInFlight = 2;

struct OperationTime {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
};

// A forward pass made ready to run, with all the memory that it will need. For one thread at a
// time. After a device error every later call fails.
class Program {
 public:
  virtual ~Program() = default;

  // Starts a step behind those launched before, of which fewer than kMaxStepsInFlight may be
  // unawaited. `plan` is not read after the call returns.
  virtual Status Launch(const StepPlan& plan) = 0;

  // Gives the step last launched its masks, one after another, as token_mask.h defines them. A step
  // that has masks runs up to its sampling without them, so they can depend on the picks of the
  // step before. Until it has them, it cannot be awaited and no other step can be launched.
  virtual Status SupplyMasks(std::span<const uint32_t> masks) = 0;

  // Waits for the oldest unawaited step, and returns a pick for each of its outputs.
  virtual StatusOr<std::vector<Pick>> Await() = 0;

  // Totals over the awaited steps. Empty without ProgramSpec::profile.
  virtual std::vector<OperationTime> Profile() const = 0;
};

// Outlives everything that it makes.
class Backend : public Copier {
 public:
  // Backends with equal names give equal bits: "cpu/avx512-bf16", "cuda/sm_90". It is
  // fingerprinted, so the bits under a released name never change.
  virtual std::string arithmetic() const = 0;
  // For people: "NVIDIA H100 80GB HBM3".
  virtual std::string description() const = 0;
  // Whether Launch returns before the step has run, so that queueing a second step pays.
  virtual bool asynchronous() const = 0;

  // The memory still to be had on the device.
  virtual StatusOr<int64_t> FreeBytes() const = 0;
  // An upper bound on what Compile will take of it. Does not depend on spec.pages.
  virtual int64_t ProgramBytes(const ProgramSpec& spec) const = 0;

  // Zero-filled and aligned to 256 bytes. RESOURCE_EXHAUSTED names the size.
  virtual StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  // UNIMPLEMENTED names a shape that this backend cannot multiply.
  virtual StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) = 0;

  // Blocking copies, which take effect after every step launched so far.
  virtual Status CopyToDevice(std::span<const std::byte> host, void* device) = 0;
  virtual Status CopyToHost(const void* device, std::span<std::byte> host) = 0;

  // Where in its block of the KV cache element `dim` of a page's token `slot` lies.
  virtual int KvIndex(const KvLayout& layout, KvPart part, int slot, int dim) const = 0;

  // May run `forward` with no real rows, to tune and record it. That leaves the KV cache and the
  // token log alone, and may overwrite every other matrix that `forward` names, inputs included.
  // UNIMPLEMENTED names an attention shape that this backend lacks.
  virtual StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                                     ForwardPass forward) = 0;
};

}  // namespace reprise
