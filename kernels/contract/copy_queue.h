#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "common/base/status.h"
#include "kernels/contract/tensor.h"

namespace reprise {

enum class CopyDirection {
  kToHost,    // Starts at once: no step in flight may write what it reads.
  kToDevice,  // Starts when every step launched so far has ended.
};

// `rows` runs of `row_bytes` bytes, a stride apart on each side.
struct StridedCopy {
  std::byte* device = nullptr;
  int64_t device_stride = 0;
  std::byte* host = nullptr;  // In memory from Copier::AllocatePinned.
  int64_t host_stride = 0;
  int64_t row_bytes = 0;
  int rows = 1;
};

// Copies in one direction that run beside steps and hold none up. Batches finish in the order in
// which they were started. For one thread at a time. Destroying it waits for its batches.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;

  virtual Status Start(std::span<const StridedCopy> batch) = 0;
  // How many batches have finished so far. Never waits. Steps launched afterwards see their bytes.
  virtual StatusOr<int64_t> CountFinished() = 0;
};

// The part of a backend that moves memory in the background. It outlives what it makes.
class Copier {
 public:
  virtual ~Copier() = default;

  // Host memory that queues can reach.
  virtual StatusOr<Buffer> AllocatePinned(int64_t bytes) = 0;
  virtual StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) = 0;
};

}  // namespace reprise
