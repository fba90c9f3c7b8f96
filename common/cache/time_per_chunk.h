// Whether to load chunks or compute them again. Workers and the simulator share this policy.
#pragma once

#include "absl/time/time.h"

namespace reprise {

// A load leaves the device to other requests, so it may take a little longer.
inline bool LoadingPays(absl::Duration loading, absl::Duration computing) {
  return loading <= computing + absl::Milliseconds(100);
}

// What one more chunk has lately added to a run of reads, fetches, copies or prefill.
class TimePerChunk {
 public:
  // Fewer say more of a stall or a handshake than of the source.
  static constexpr int kLeastChunks = 32;

  void Note(absl::Duration time, double chunks = 1) {
    constexpr double kRememberedChunks = 512;
    time_ += time;
    chunks_ += chunks;
    if (chunks_ <= kRememberedChunks) return;
    time_ *= kRememberedChunks / chunks_;
    chunks_ = kRememberedChunks;
  }

  // A source that is avoided is not measured, so only this gives it another chance.
  void Forget() { *this = {}; }

  // Whether to get `loads` chunks this way, and so spare `computing` of `spared` chunks. What has
  // not been measured is tried.
  bool Beats(const TimePerChunk& computing, int loads, int spared) const {
    return chunks_ < kLeastChunks || computing.chunks_ == 0 ||
           LoadingPays(TimeOf(loads), computing.TimeOf(spared));
  }

 private:
  absl::Duration TimeOf(int chunks) const { return time_ * (chunks / chunks_); }

  absl::Duration time_;
  double chunks_ = 0;
};

}  // namespace reprise
