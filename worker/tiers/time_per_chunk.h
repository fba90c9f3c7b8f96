#pragma once

#include <algorithm>
#include <optional>

#include "absl/time/time.h"

namespace reprise {

// What one more chunk has lately added to a run of reads, fetches or prefill.
class TimePerChunk {
 public:
  // A chunk took `time`, as one of `concurrent` under way at once.
  void Note(absl::Duration time, int concurrent = 1) {
    time /= std::max(concurrent, 1);
    average_ = average_ ? *average_ + (time - *average_) / 8 : time;
  }

  // Whether to get `loads` chunks this way, and so spare `computing` of `spared` chunks. What has
  // not been measured is tried. A load leaves the device to others, so it may take a little longer;
  // that also lets short loads go on measuring a source that has been slow.
  bool Beats(const TimePerChunk& computing, int loads, int spared) const {
    constexpr absl::Duration kAllowance = absl::Milliseconds(100);
    return !average_ || !computing.average_ ||
           *average_ * loads <= *computing.average_ * spared + kAllowance;
  }

 private:
  std::optional<absl::Duration> average_;
};

}  // namespace reprise
