#pragma once

#include <filesystem>

namespace reprise {

// CUDA cases skip only where this is false. It asks the system and not the build, so that a build
// which cannot use the machine's GPU fails them.
inline bool MachineHasGpu() {
  return std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/nvidia0");
}

}  // namespace reprise
