#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "common/base/status.h"

namespace reprise {

// Calls `job` with each index below `count`, on up to `threads` new threads. Starts no job after
// one has failed, and returns the failure with the lowest index.
inline Status RunInParallel(int count, int threads, const std::function<Status(int)>& job) {
  std::vector<Status> results(count);
  std::atomic<int> next = 0;
  std::vector<std::jthread> pool(std::min(count, threads));
  for (std::jthread& thread : pool) {
    thread = std::jthread([&] {
      for (int index = next++; index < count; index = next++) {
        results[index] = job(index);
        if (!results[index].ok()) next = count;
      }
    });
  }
  pool.clear();
  const auto failure = std::ranges::find_if_not(results, &Status::ok);
  return failure == results.end() ? OkStatus() : *failure;
}

}  // namespace reprise
