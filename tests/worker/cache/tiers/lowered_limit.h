#pragma once

#include <sys/resource.h>

#include <csignal>
#include <cstdio>

namespace reprise {

// Lowers one of this process's limits, such as RLIMIT_NOFILE, while it lasts.
class LoweredLimit {
 public:
  LoweredLimit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource, &before_);
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit lowered = {value, before_.rlim_max};
    setrlimit(resource, &lowered);
  }
  ~LoweredLimit() {
    setrlimit(resource_, &before_);
    std::clearerr(stderr);
  }
  LoweredLimit(const LoweredLimit&) = delete;
  LoweredLimit& operator=(const LoweredLimit&) = delete;

 private:
  const int resource_;
  rlimit before_{};
};

}  // namespace reprise
