// Both ends of Worker.FetchChunk. An image goes from slot to slot in pieces, one at a time, so
// neither end holds a second copy of it.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "reprise/v1/worker.grpc.pb.h"
#include "worker/cache/tiers/chunk_kind.h"
#include "worker/cache/tiers/peer_exchange.h"

namespace reprise {

// It deletes itself when the call is over, which is not before Send unless it has refused.
class ChunkSender final : public grpc::ServerWriteReactor<v1::FetchChunkResponse> {
 public:
  // Refuses a request that is malformed, or that a worker with chunks of `kind` cannot meet.
  ChunkSender(const v1::FetchChunkRequest& request, const std::optional<ChunkKind>& kind);

  bool refused() const { return bytes_ == 0; }
  const ChunkKey& key() const { return key_; }

  // Call it once, on any thread.
  void Send(StatusOr<LentImage> image);

 private:
  void SendNextPiece();
  void OnWriteDone(bool ok) override;
  void OnDone() override { delete this; }

  ChunkKey key_{};
  size_t bytes_ = 0;  // That the caller wants of the image.
  size_t sent_ = 0;
  LentImage image_;
  v1::FetchChunkResponse piece_;
};

// Starts to fill `image` with the chunk that `request` names. Calls `done` once, on any thread,
// within a few seconds.
void ReceiveChunk(std::shared_ptr<v1::Worker::Stub> peer, v1::FetchChunkRequest request,
                  std::span<std::byte> image, std::function<void(Status)> done);

}  // namespace reprise
