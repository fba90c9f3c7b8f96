#include "worker/cache/tiers/peer_exchange.h"

#include <utility>

namespace reprise {
namespace {

constexpr size_t kMaxWaitingExports = 1024;

Status NoSuchChunk() { return NotFound("the worker does not hold that chunk"); }

}  // namespace

HostTier::Pin PeerExchange::Fetch(const ChunkLabel& chunk, const PeerPrefix::Fetch& fetch) {
  if (fetches_.size() >= window_) return nullptr;
  HostTier::Pin slot = host_.Claim(chunk, /*duplicate=*/true);
  if (slot == nullptr) return nullptr;
  SlotTransfers::Transfer& transfer = fetches_.Begin(std::move(slot));
  fetch(chunk.key, transfer.image, [&transfer](Status status) { transfer.End(std::move(status)); });
  return host_.Find(chunk.key);
}

void PeerExchange::Export(const ChunkKey& key, TenantTag tenant, ImageReader reader) {
  if (waiting_.size() < kMaxWaitingExports) {
    waiting_.push_back({key, tenant, std::move(reader)});
  } else {
    reader(ResourceExhausted("{} chunks are waiting to be sent", waiting_.size()));
  }
}

void PeerExchange::RefuseExports(const Status& reason) {
  for (const Order& order : std::exchange(waiting_, {})) order.reader(reason);
}

bool PeerExchange::Serve(Order& order, const Stage& stage) {
  if (order.slot == nullptr) {
    StatusOr<HostTier::Pin> staged = stage(order.key);
    if (!staged.ok()) {
      order.reader(NoSuchChunk());
      return true;
    }
    order.slot = *std::move(staged);
    if (order.slot == nullptr) return false;
  }
  if (!order.slot->chunk || order.slot->chunk->tenant != order.tenant) {
    order.reader(NoSuchChunk());
    return true;
  }
  if (!order.slot->filled) return false;
  sender_.Post([&send = sends_.Begin(std::move(order.slot)), reader = std::move(order.reader)] {
    const auto give_back = [&send](const std::span<const std::byte>* image) {
      delete image;
      send.End(OkStatus());
    };
    reader(LentImage(new std::span<const std::byte>(send.image), give_back));
  });
  return true;
}

void PeerExchange::Pump(const Stage& stage) {
  sends_.Collect([](const SlotTransfers::Transfer&) {});
  const int concurrent = fetches_.size();
  fetches_.Collect([&](const SlotTransfers::Transfer& fetch) {
    if (fetch.status.ok()) {
      fetch.slot->filled = true;
      fetch_time_.Note(fetch.time / concurrent);
    } else {
      host_.Discard(*fetch.slot);
      ++fetch_errors_;
    }
  });
  auto order = waiting_.begin();
  while (order != waiting_.end() && order - waiting_.begin() + sends_.size() < window_) {
    order = Serve(*order, stage) ? waiting_.erase(order) : order + 1;
  }
}

}  // namespace reprise
