#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace reprise {

// Shows one download on standard error: as a bar on a terminal, and elsewhere as one log line.
class ProgressBar {
 public:
  ProgressBar(std::string name, int64_t done, int64_t total);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // In bytes. Cheap enough to call for each packet.
  void Update(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void Draw();

  const std::string name_;
  const int64_t done_at_start_;
  const int64_t total_;
  const bool on_terminal_;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_;
  int64_t done_;
};

}  // namespace reprise
