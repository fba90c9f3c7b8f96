#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/base/unique_fd.h"
#include "common/net/connection_table.h"

namespace reprise {

// Keeps in a ConnectionTable the connections that have been handed to gRPC, which neither bounds
// them nor says when they end. It holds a second descriptor of each. Thread-safe.
class Handover {
 public:
  Handover() : thread_(&Handover::Run, this) {}
  ~Handover();

  // Call it before gRPC gets `socket`. If it returns false, close the socket instead.
  bool Track(int socket, std::unique_ptr<net::ConnectionTable::Seat> seat);

  // The connection from `peer`, as gRPC names it, has made a call that a stranger could not.
  void Vouch(const std::string& peer);

 private:
  struct Connection {
    std::string host;
    UniqueFd socket;
    std::unique_ptr<net::ConnectionTable::Seat> seat;
  };

  // Now and then, forgets those that have ended and notes which are idle.
  void Run();
  void Wake();

  absl::Mutex mutex_;
  std::multimap<std::string, Connection> connections_ ABSL_GUARDED_BY(mutex_);  // By peer's port.
  // An eviction happens under the table's lock, so waking the thread takes another.
  absl::Mutex wake_mutex_;
  bool is_woken_ ABSL_GUARDED_BY(wake_mutex_) = false;
  std::atomic<bool> is_stopping_ = false;
  std::jthread thread_;
};

}  // namespace reprise
