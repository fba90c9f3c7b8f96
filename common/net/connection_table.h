#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"

namespace reprise::net {

// Bounds the connections of one or more ports, and chooses which to close to make room.
//
// A connection is a stranger's until it shows whose it is. Owners never fill the table, and a
// newcomer displaces only the oldest stranger. So a flood neither keeps anyone out nor closes an
// owner's connection. Owners compete among themselves: see Seat::Claim. Thread-safe.
class ConnectionTable : public std::enable_shared_from_this<ConnectionTable> {
 public:
  // One connection's place, which is given up when it is destroyed.
  class Seat {
   public:
    ~Seat();
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;

    // `evict` must soon have the connection closed and this destroyed. It runs at most once, with
    // the table locked.
    void OnEviction(std::function<void()> evict);

    // The connection is at work for `owner`. If owners have all the seats that they may, it takes
    // an idle one, or else the newest of an owner that has more than `owner` would. Failing that,
    // the result is RESOURCE_EXHAUSTED and it remains a stranger's.
    Status Claim(const std::string& owner);
    // Does nothing to a stranger's.
    void SetIdle(bool is_idle);

   private:
    friend class ConnectionTable;
    explicit Seat(std::shared_ptr<ConnectionTable> table) : table_(std::move(table)) {}

    const std::shared_ptr<ConnectionTable> table_;
    // The table's lock guards the rest.
    absl::Time taken_at_;
    std::function<void()> evict_;
    const std::string* owner_ = nullptr;  // A key of `owners_`.
    std::list<Seat*>* line_ = nullptr;
    std::list<Seat*>::iterator place_;
  };

  // Make it with std::make_shared.
  explicit ConnectionTable(int capacity);

  // A seat for a connection that waits to be accepted. Null if there is none after a few
  // milliseconds: room is being made, so call again.
  std::unique_ptr<Seat> Admit();

 private:
  using Line = std::list<Seat*>;  // Oldest first.
  struct Holding {
    Line idle;
    Line busy;
  };

  bool HasRoom() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool MakeRoomFor(const std::string& owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Evict(Seat& seat) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void Join(Seat& seat, Line& line);
  void Leave(Seat& seat) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t capacity_;
  const size_t most_owned_;
  absl::Mutex mutex_;
  // Every seat is in one line.
  Line strangers_ ABSL_GUARDED_BY(mutex_);
  Line evicted_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Holding> owners_ ABSL_GUARDED_BY(mutex_);  // None is empty.
  size_t owned_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace reprise::net
