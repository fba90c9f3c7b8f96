// Short ways to declare a program's Prometheus metrics. Include it in source files only.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <string>
#include <utility>
#include <vector>

#include "common/base/log_queue.h"

namespace reprise {

// Derive from it a struct whose members are the series. Thread-safe.
class MetricRegistry {
 public:
  using Counters = prometheus::Family<prometheus::Counter>;
  using Gauges = prometheus::Family<prometheus::Gauge>;
  using Histograms = prometheus::Family<prometheus::Histogram>;

  // `prefix` begins every name.
  explicit MetricRegistry(std::string prefix) : prefix_(std::move(prefix)) {}

  // With the series that every program has.
  std::vector<prometheus::MetricFamily> Collect() const {
    std::vector<prometheus::MetricFamily> families = registry_.Collect();
    families.push_back(DroppedLines());
    return families;
  }
  std::string Text() const { return prometheus::TextSerializer().Serialize(Collect()); }

  // A histogram of seconds, from a token's time to a long prompt's.
  static prometheus::Histogram& TimeIn(Histograms& family, const prometheus::Labels& labels) {
    const prometheus::Histogram::BucketBoundaries seconds = {
        0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1,
        0.25,  0.5,    1,     2.5,    5,    10,    30,    60,   120};
    return family.Add(labels, seconds);
  }

 protected:
  Counters& Count(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(prefix_ + name).Help(help).Register(registry_);
  }
  Gauges& Gauge(const std::string& name, const std::string& help) {
    return prometheus::BuildGauge().Name(prefix_ + name).Help(help).Register(registry_);
  }
  Histograms& Times(const std::string& name, const std::string& help) {
    return prometheus::BuildHistogram().Name(prefix_ + name).Help(help).Register(registry_);
  }
  prometheus::Histogram& Time(const std::string& name, const std::string& help) {
    return TimeIn(Times(name, help), {});
  }

 private:
  prometheus::MetricFamily DroppedLines() const {
    prometheus::ClientMetric lines;
    lines.counter.value = static_cast<double>(DroppedLogLines());
    return {prefix_ + "log_lines_dropped_total",
            "Log lines that standard error did not take.",
            prometheus::MetricType::Counter,
            {lines}};
  }

  const std::string prefix_;
  prometheus::Registry registry_;
};

}  // namespace reprise
