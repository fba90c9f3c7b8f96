#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/base/unique_fd.h"

namespace reprise::cli {

// A key and a certificate by which the children of one `reprise serve` know each other. They are
// made afresh, lie in no folder, and reach only the processes that inherit their descriptors.
class RunIdentity {
 public:
  static StatusOr<RunIdentity> Make();

  // The flags that make a scheduler or a worker show it, and require it of the other side. They
  // hold for as long as this lasts.
  std::vector<std::string> Arguments() const;

 private:
  UniqueFd certificate_;
  UniqueFd key_;
};

}  // namespace reprise::cli
