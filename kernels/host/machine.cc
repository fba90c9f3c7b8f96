#include "kernels/host/machine.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <new>
#include <optional>
#include <string>
#include <vector>

namespace reprise {
namespace {

constexpr std::align_val_t kAlignment{256};
// Smaller blocks come from the heap, where sanitizers guard their ends.
constexpr int64_t kLeastMappedBytes = 1 << 18;

// The number after the word `label` in a file, or its first word if `label` is empty.
std::optional<int64_t> ReadNumber(const std::filesystem::path& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label;) {
    if (!(file >> word)) return std::nullopt;
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// This process's control group (version 2) and its ancestors, each of which may set limits.
std::vector<std::filesystem::path> ControlGroups() {
  std::vector<std::filesystem::path> groups = {"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    constexpr std::string_view kPrefix = "0::/";
    if (!line.starts_with(kPrefix)) continue;
    for (const auto& name : std::filesystem::path(line.substr(kPrefix.size()))) {
      groups.push_back(groups.back() / name);
    }
  }
  return groups;
}

}  // namespace

StatusOr<Buffer> AllocateHostMemory(int64_t bytes, Paging paging) {
  REPRISE_CHECK(bytes >= 0);
  if (bytes < kLeastMappedBytes) {
    void* memory = std::memset(operator new(bytes, kAlignment), 0, bytes);
    return Buffer(static_cast<std::byte*>(memory),
                  [](std::byte* block) { operator delete(block, kAlignment); });
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return ResourceExhausted("cannot allocate {} bytes of memory", bytes);
  madvise(memory, bytes, paging == Paging::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);  // A hint.
  return Buffer(static_cast<std::byte*>(memory),
                [bytes](std::byte* block) { munmap(block, bytes); });
}

StatusOr<int64_t> FreeHostBytes() {
  const std::optional<int64_t> kibibytes = ReadNumber("/proc/meminfo", "MemAvailable:");
  if (!kibibytes) return Unavailable("cannot read MemAvailable from /proc/meminfo");
  int64_t bytes = *kibibytes * 1024;
  for (const std::filesystem::path& group : ControlGroups()) {
    // The group's cache of files gives way to allocations, so only anonymous memory counts.
    if (const std::optional<int64_t> limit = ReadNumber(group / "memory.max")) {
      bytes = std::min(bytes, *limit - ReadNumber(group / "memory.stat", "anon").value_or(0));
    }
  }
  return std::max<int64_t>(bytes, 0);
}

int UsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const std::filesystem::path& group : ControlGroups()) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period) {
      cores = std::min(cores, (quota + period - 1) / period);
    }
  }
  return static_cast<int>(cores);
}

}  // namespace reprise
