#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "worker/adapters/adapter_layout.h"
#include "worker/config/options.h"

namespace reprise {

// Where a worker's adapters come from: those that it starts with, and a folder that has more.
// Immutable.
class AdapterSupply {
 public:
  using Named = std::map<std::string, std::shared_ptr<const Adapter>>;

  // Reads those of --adapters, fetching any that are hub names.
  static StatusOr<AdapterSupply> Open(const AdapterOptions& options, const Checkpoint& checkpoint,
                                      int slices, int ranks);

  const AdapterLayout& layout() const { return layout_; }
  const Named& given() const { return given_; }
  // Of all the adapters that it reads.
  const AdapterMeter& meter() const { return *meter_; }
  bool has_root() const { return !options_.root.empty(); }

  // Reads a folder under --adapter-root, of which there must be one.
  StatusOr<std::shared_ptr<const Adapter>> ReadUnderRoot(const std::filesystem::path& folder) const;

  // What to set aside on each rank's device, of which a worker may use `free_bytes`. An error if
  // one of the given adapters does not fit in that.
  StatusOr<int64_t> DeviceBytes(int64_t free_bytes) const;

 private:
  AdapterSupply(AdapterOptions options, Checkpoint checkpoint, AdapterLayout layout);

  StatusOr<std::shared_ptr<const Adapter>> Read(const std::filesystem::path& folder,
                                                const std::filesystem::path& root) const;

  AdapterOptions options_;
  Checkpoint checkpoint_;
  AdapterLayout layout_;
  Named given_;
  std::shared_ptr<AdapterMeter> meter_ = std::make_shared<AdapterMeter>();
};

}  // namespace reprise
