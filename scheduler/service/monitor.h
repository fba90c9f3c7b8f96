#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/time/time.h"

namespace reprise {

class Discovery;
class Fleet;
class Metrics;
class OpenStreams;
class Quotas;
class RollCall;

// What a scheduler says of itself to probes and scrapers, on every port. Thread-safe.
class Monitor {
 public:
  // They must outlive it.
  struct Subjects {
    const Discovery& discovery;
    const Fleet& fleet;
    const RollCall& roll_call;
    const OpenStreams& streams;
    Quotas& quotas;
    Metrics& metrics;
  };

  // `clock` never goes back.
  Monitor(const Subjects& subjects, std::function<absl::Time()> clock);

  // Call it after each round of work that takes all the locks that requests share.
  void NoteRound() { last_round_ms_ = absl::ToUnixMillis(clock_()); }
  void SetPortsRespond(bool respond) { ports_respond_ = respond; }

  // Whether there has lately been a round, and the ports respond. It takes no lock, so it answers
  // when they are stuck.
  bool alive() const;
  // Whether it is alive, a worker can serve, --await-workers was once met, and it is not draining.
  bool ready() const;

  // In Prometheus's text format, version 0.0.4. The argument is as for Metrics::Text.
  std::string MetricsText(bool names_tenants = true) const;

 private:
  const Subjects subjects_;
  const std::function<absl::Time()> clock_;
  std::atomic<int64_t> last_round_ms_ = 0;
  std::atomic<bool> ports_respond_ = true;
};

}  // namespace reprise
