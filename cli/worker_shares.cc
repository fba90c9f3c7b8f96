#include "cli/worker_shares.h"

#include <glob.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_split.h"

namespace reprise::cli {

std::vector<WorkerShare> DivideMachine(int workers, int cores, std::span<const std::string> gpus) {
  const int count = static_cast<int>(gpus.size());
  std::vector<WorkerShare> shares(
      workers, {.threads = std::max(1, cores / workers), .workers_on_device = workers});
  for (int i = 0; i < workers && count > 0; ++i) {
    const int each = std::max(1, count / workers);
    const auto own = gpus.subspan(i * each % count, each);
    shares[i].gpus.assign(own.begin(), own.end());
    shares[i].workers_on_device = (workers + count - 1) / count;
  }
  return shares;
}

std::vector<std::string> VisibleGpus() {
  std::vector<std::string> gpus;
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    gpus = absl::StrSplit(list, ',', absl::SkipWhitespace());
    // CUDA reads no further than an invalid entry, which "-1" is by custom.
    gpus.erase(std::ranges::find(gpus, "-1"), gpus.end());
    return gpus;
  }
  // A container has the nodes of its own GPUs only, and CUDA numbers those from 0.
  glob_t nodes{};
  glob("/dev/nvidia[0-9]*", GLOB_NOSORT, nullptr, &nodes);
  while (gpus.size() < nodes.gl_pathc) gpus.push_back(std::to_string(gpus.size()));
  globfree(&nodes);
  return gpus;
}

}  // namespace reprise::cli
