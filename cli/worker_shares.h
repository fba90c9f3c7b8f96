// How the workers of `reprise serve` divide one machine.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace reprise::cli {

struct WorkerShare {
  int threads = 1;
  std::vector<std::string> gpus;
  int workers_on_device = 1;  // How many use its GPU, or else the host, itself included.
};

// Equal shares, so that the workers are interchangeable: GPUs left over stay idle. With fewer GPUs
// than workers, the workers take them in turn.
std::vector<WorkerShare> DivideMachine(int workers, int cores, std::span<const std::string> gpus);

// The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them. Found without CUDA.
std::vector<std::string> VisibleGpus();

}  // namespace reprise::cli
