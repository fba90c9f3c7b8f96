// How the ranks of a tensor-parallel model reach each other. A communicator only moves bytes.
// Every sum is one of the operations', whose order is fixed, so the ranks' number changes no bit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "common/base/alarm.h"

namespace reprise {

class Backend;

// One block of device memory from every rank to every rank, itself included. A rank's block to
// itself may be in place already. Otherwise no block that is sent overlaps one that is received.
struct Transfer {
  int64_t bytes = 0;  // Of each block. Equal on all ranks, as are the strides.
  const std::byte* send = nullptr;
  int64_t send_stride = 0;  // 0 sends the same block to all.
  std::byte* receive = nullptr;
  int64_t receive_stride = 0;

  bool Matches(const Transfer& other) const {
    return bytes == other.bytes && send_stride == other.send_stride &&
           receive_stride == other.receive_stride;
  }
  const std::byte* To(int rank) const { return send + rank * send_stride; }
  std::byte* From(int rank) const { return receive + rank * receive_stride; }
};

// The error for a rank whose transfer does not match rank 0's.
inline Status OutOfStep(int rank, const Transfer& its, const Transfer& leaders) {
  return Internal("rank {} is out of step: it sends blocks of {} bytes, and rank 0 of {}", rank,
                  its.bytes, leaders.bytes);
}

// One rank's end. All ranks make the same transfers in the same order.
//
// Each is made with an Alarm. It raises that when it fails, and once the alarm is raised, by
// anyone, no transfer waits any longer and what is received is unspecified. So check the alarm
// before trusting a step's result.
class Communicator {
 public:
  Communicator(int rank, int ranks) : rank_(rank), ranks_(ranks) {}
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  // For Operations::Exchange. Takes effect in order with the operations of the rank's backend.
  virtual void Run(const Transfer& transfer) = 0;

 private:
  int rank_;
  int ranks_;
};

// Makes the communicators of one group. Each rank calls it once, from its own thread, and it may
// wait for the others. The backend and the alarm must outlive the result.
using Connector =
    std::function<StatusOr<std::unique_ptr<Communicator>>(Backend&, int rank, Alarm&)>;

// A library that moves blocks between processes, given a ticket that rank 0 hands out.
struct Fabric {
  std::function<StatusOr<std::string>()> make_ticket;
  std::function<Connector(std::string ticket, int ranks)> connector;
};

}  // namespace reprise
