#pragma once

#include <filesystem>
#include <utility>

#include "common/base/status.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// The names of private adapters, one a line. It keeps an adapter private that no tenant lists any
// more, when the workers that knew so have restarted too. Calls block. Not thread-safe.
class PrivateAdapterFile {
 public:
  // With an empty path it keeps nothing.
  explicit PrivateAdapterFile(std::filesystem::path path) : path_(std::move(path)) {}

  // Call it first. A missing file has no names.
  StatusOr<AdapterNames> Open();
  // Adds and removes what has changed since the last call, and leaves alone the names of other
  // schedulers that share the file. A failure is logged once, and the next call tries again.
  void Update(const AdapterNames& names);

 private:
  StatusOr<AdapterNames> Read() const;
  Status Write(const AdapterNames& names) const;

  std::filesystem::path path_;
  AdapterNames kept_;
  bool is_failing_ = false;
};

}  // namespace reprise
