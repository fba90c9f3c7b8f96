#pragma once

#include <functional>
#include <string>

namespace reprise::net {

// What a process says of itself. Any thread may ask.
struct Vitals {
  std::function<bool()> is_alive;
  std::function<bool()> is_ready;
  std::function<std::string()> metrics;  // In Prometheus's text format.
};

}  // namespace reprise::net
