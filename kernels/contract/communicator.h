// How the ranks of a tensor-parallel model reach each other. A communicator only moves bytes.
// Every sum is one of the operations', whose order is fixed, so the ranks' number changes no bit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace reprise {

// One block of device memory from every rank to every rank, itself included. A rank's block to
// itself may be in place already. Otherwise no block that is sent overlaps one that is received.
struct Transfer {
  int64_t bytes = 0;  // Of each block. Equal on all ranks, as are the strides.
  const std::byte* send = nullptr;
  int64_t send_stride = 0;  // 0 sends the same block to all.
  std::byte* receive = nullptr;
  int64_t receive_stride = 0;

  const std::byte* To(int rank) const { return send + rank * send_stride; }
  std::byte* From(int rank) const { return receive + rank * receive_stride; }
};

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

}  // namespace reprise
