#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "common/base/ceil_div.h"
#include "common/base/status.h"

namespace reprise {

// How the adapters that share it fare on the device. The pager writes it, and any thread may read.
struct AdapterMeter {
  std::atomic<int64_t> resident = 0;
  std::atomic<int64_t> resident_bytes = 0;  // On each rank.
  std::atomic<int64_t> page_ins = 0;
  std::atomic<int64_t> displacements = 0;  // Of one that a tenant's request still needed.
};

// One version of a LoRA adapter in the host's memory, ready for the ranks of one model.
struct Adapter {
  // In hex. It covers all that decides the adapter's results, and so neither its name, nor how its
  // files are laid out, nor the ranks.
  std::string hash;
  // By rank, and all of one size. See kernels/contract/adapters.h.
  std::vector<std::vector<std::byte>> images;
  std::shared_ptr<AdapterMeter> meter;  // May be null.

  int64_t bytes() const { return std::ssize(images.front()); }

  Status CheckFits(int64_t room) const {
    if (bytes() <= room) return OkStatus();
    constexpr int kMebibyte = 1 << 20;
    return ResourceExhausted(
        "the adapter takes {} MiB of a device, and --adapter-memory-gb leaves adapters {} MiB",
        AlignUp(bytes(), kMebibyte) / kMebibyte, room / kMebibyte);
  }
};

}  // namespace reprise
