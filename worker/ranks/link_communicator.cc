#include "worker/ranks/link_communicator.h"

#include <cstring>

#include "worker/ranks/wire.h"

namespace reprise::ranks {
namespace {

class LinkCommunicator final : public Communicator {
 public:
  LinkCommunicator(int rank, int ranks, std::vector<Link*> links, Alarm& alarm)
      : Communicator(rank, ranks), links_(std::move(links)), alarm_(alarm) {}

  void Run(const Transfer& transfer) override {
    if (alarm_.status().ok()) alarm_.Raise(rank() == 0 ? Relay(transfer) : Trade(transfer));
  }

 private:
  // What a rank sends lies in one run of memory, which for an all-gather is a single block.
  std::string Outgoing(const Transfer& transfer) const {
    return {reinterpret_cast<const char*>(transfer.send),
            static_cast<size_t>((ranks() - 1) * transfer.send_stride + transfer.bytes)};
  }

  // `blocks` are from every rank, end to end.
  Status Deliver(const Transfer& transfer, std::string_view blocks) const {
    if (std::ssize(blocks) != ranks() * transfer.bytes) {
      return DataLoss("rank {} was sent {} bytes of blocks", rank(), blocks.size());
    }
    for (int peer = 0; peer < ranks(); ++peer) {
      std::memcpy(transfer.From(peer), &blocks[peer * transfer.bytes], transfer.bytes);
    }
    return OkStatus();
  }

  Status Trade(const Transfer& transfer) {
    const Transfer shape = {.bytes = transfer.bytes,
                            .send_stride = transfer.send_stride,
                            .receive_stride = transfer.receive_stride};
    links_[0]->Send(FrameKind::kTransfer, Pack(shape, Outgoing(transfer)));
    ASSIGN_OR_RETURN(const std::string blocks, links_[0]->Receive(FrameKind::kTransfer));
    return Deliver(transfer, blocks);
  }

  Status Relay(const Transfer& transfer) {
    std::vector<std::string> sent = {Outgoing(transfer)};
    for (int peer = 1; peer < ranks(); ++peer) {
      ASSIGN_OR_RETURN(const std::string message, links_[peer - 1]->Receive(FrameKind::kTransfer));
      Transfer shape;
      RETURN_IF_ERROR(Unpack(message, shape, sent.emplace_back()));
      if (!shape.Matches(transfer) || sent[peer].size() != sent[0].size()) {
        return OutOfStep(peer, shape, transfer);
      }
    }
    const auto blocks_for = [&](int peer) {
      std::string blocks;
      for (const std::string& run : sent) {
        blocks.append(run, peer * transfer.send_stride, transfer.bytes);
      }
      return blocks;
    };
    for (int peer = 1; peer < ranks(); ++peer) {
      links_[peer - 1]->Send(FrameKind::kTransfer, blocks_for(peer));
    }
    return Deliver(transfer, blocks_for(0));
  }

  const std::vector<Link*> links_;
  Alarm& alarm_;
};

}  // namespace

Connector LinkConnector(int ranks, std::vector<Link*> links) {
  return [ranks, links = std::move(links)](Backend&, int rank, Alarm& alarm) {
    return std::make_unique<LinkCommunicator>(rank, ranks, links, alarm);
  };
}

}  // namespace reprise::ranks
