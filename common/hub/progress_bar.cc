#include "common/hub/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "common/base/escape.h"
#include "common/base/log.h"
#include "common/base/log_queue.h"

namespace reprise {

ProgressBar::ProgressBar(std::string name, int64_t done, int64_t total)
    : name_(std::move(name)),
      done_at_start_(done),
      total_(total),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      done_(done) {
  if (on_terminal_) {
    FlushLogs();  // Or a line could land in the bar.
  } else {
    LogInfo("downloading", {{"file", name_}, {"bytes", total}, {"from", done}});
  }
}

ProgressBar::~ProgressBar() {
  if (!on_terminal_) return;
  Draw();
  std::fputc('\n', stderr);
}

void ProgressBar::Update(int64_t done) {
  done_ = done;
  if (on_terminal_ && Clock::now() - drawn_ > std::chrono::milliseconds(100)) Draw();
}

// 79 columns, so that the line does not wrap.
void ProgressBar::Draw() {
  constexpr int kWidth = 16;
  drawn_ = Clock::now();
  const double share = total_ > 0 ? static_cast<double>(done_) / static_cast<double>(total_) : 1;
  const double seconds = std::chrono::duration<double>(drawn_ - started_).count();
  const auto fetched = static_cast<double>(std::max<int64_t>(done_ - done_at_start_, 0));
  const std::string line =
      fmt::format("\r{:<32.32} [{:<{}}] {:3.0f}% of {:6.1f} MB {:4.0f} MB/s", EscapeControls(name_),
                  std::string(static_cast<size_t>(share * kWidth), '#'), kWidth, share * 100,
                  static_cast<double>(total_) / 1e6, fetched / 1e6 / std::max(seconds, 1e-3));
  std::fputs(line.c_str(), stderr);
}

}  // namespace reprise
