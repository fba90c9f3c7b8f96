#include "worker/adapters/adapter_supply.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "common/hub/hub.h"
#include "kernels/host/machine.h"
#include "worker/adapters/peft_folder.h"

namespace reprise {
namespace {

// Of the free memory, by default: room for dozens of adapters of rank 16 beside an 8B model.
constexpr int kDefaultShare = 16;

// Packing makes an image for each rank beside the factors. Swapping would harm every request.
Status CheckHostHasRoom(const AdapterWeights& weights) {
  constexpr int kHeadroom = 4;
  int64_t bytes = 0;
  for (const auto& [name, factors] : weights) {
    bytes += (std::ssize(factors.a) + std::ssize(factors.b)) * int64_t{sizeof(Bf16)};
  }
  ASSIGN_OR_RETURN(const int64_t free_bytes, FreeHostBytes());
  if (kHeadroom * bytes <= free_bytes) return OkStatus();
  return ResourceExhausted("the adapter has {} MiB, and the host only {} MiB free", bytes >> 20,
                           free_bytes >> 20);
}

}  // namespace

AdapterSupply::AdapterSupply(AdapterOptions options, Checkpoint checkpoint, AdapterLayout layout)
    : options_(std::move(options)),
      checkpoint_(std::move(checkpoint)),
      layout_(std::move(layout)) {}

StatusOr<AdapterSupply> AdapterSupply::Open(const AdapterOptions& options,
                                            const Checkpoint& checkpoint, int slices, int ranks) {
  if (std::error_code error; !options.root.empty() && !is_directory(options.root, error)) {
    return NotFound("--adapter-root is {}, which is not a folder", options.root.string());
  }
  ASSIGN_OR_RETURN(AdapterLayout layout, AdapterLayout::Of(checkpoint, slices, ranks));
  AdapterSupply supply(options, checkpoint, std::move(layout));
  ASSIGN_OR_RETURN(const auto sources, ParseAdapters(options));
  for (const auto& [name, source] : sources) {
    const StatusOr<std::filesystem::path> folder = ResolveAdapter(source);
    auto adapter = folder.ok() ? supply.Read(*folder, {}) : folder.status();
    RETURN_IF_ERROR(WithContext(adapter.status(), fmt::format("the adapter {}={}", name, source)));
    supply.given_[name] = *std::move(adapter);
  }
  return supply;
}

StatusOr<std::shared_ptr<const Adapter>> AdapterSupply::ReadUnderRoot(
    const std::filesystem::path& folder) const {
  REPRISE_CHECK(has_root());
  return Read(folder, options_.root);
}

StatusOr<std::shared_ptr<const Adapter>> AdapterSupply::Read(
    const std::filesystem::path& folder, const std::filesystem::path& root) const {
  ASSIGN_OR_RETURN(const AdapterWeights weights,
                   ReadPeftFolder(folder, root, checkpoint_, layout_));
  RETURN_IF_ERROR(CheckHostHasRoom(weights));
  return layout_.Pack(weights, meter_);
}

StatusOr<int64_t> AdapterSupply::DeviceBytes(int64_t free_bytes) const {
  if (given_.empty() && !has_root()) return 0;
  int64_t largest = 0;
  int64_t all = 0;
  for (const auto& [name, adapter] : given_) {
    largest = std::max(largest, adapter->bytes());
    all += adapter->bytes();
  }
  const int64_t share = std::max(free_bytes / kDefaultShare, largest);
  const int64_t bytes =
      AlignUp(options_.memory_bytes().value_or(has_root() ? share : std::min(share, all)),
              kAdapterAlignment);
  for (const auto& [name, adapter] : given_) {
    RETURN_IF_ERROR(WithContext(adapter->CheckFits(bytes), name));
  }
  return bytes;
}

}  // namespace reprise
