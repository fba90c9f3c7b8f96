#include "common/net/descriptors.h"

#include <sys/resource.h>

#include <algorithm>

namespace reprise::net {

DescriptorShares ShareOutDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised = {.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;

  const int all = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1 << 20));
  const int own = std::clamp(all / 4, 48, 2048);
  const int status = std::clamp(all / 16, 4, 256);
  // A connection also takes memory, and containers often allow a million descriptors.
  return {.service = std::clamp(all - own - status, 8, 1 << 16), .status = status};
}

}  // namespace reprise::net
