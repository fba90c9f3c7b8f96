#include "worker/server/chunk_stream.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "common/rpc/status.h"

namespace reprise {
namespace {

constexpr size_t kChunkPieceBytes = 256 << 10;
// A request waits this long for a frozen peer, and then computes the rest. It also bounds how long
// a frozen caller keeps a slot of the sender's.
constexpr absl::Duration kFetchDeadline = absl::Seconds(3);

// The seed ties a piece to its chunk and to its place.
uint64_t ChecksumOfPiece(std::string_view piece, const void* key, size_t offset) {
  uint64_t seed = 0;
  std::memcpy(&seed, key, sizeof seed);
  return XXH3_64bits_withSeed(piece.data(), piece.size(), seed + offset);
}

// How much of an image the caller gets.
StatusOr<size_t> CountBytesFor(const v1::FetchChunkRequest& request,
                               const std::optional<ChunkKind>& kind) {
  if (!kind || request.kind() != kind->Hash()) {
    return FailedPrecondition("this worker gives no chunks of kind {:016x}", request.kind());
  }
  const DrafterTag drafter{request.drafter()};
  if (!Suffices(kind->image.drafter(), drafter)) {
    return FailedPrecondition("this worker's chunks lack the state of drafter {}",
                              request.drafter());
  }
  if (request.key().size() != sizeof(ChunkKey)) {
    return InvalidArgument("key has {} bytes, and must have {}", request.key().size(),
                           sizeof(ChunkKey));
  }
  return drafter == DrafterTag::kNone ? kind->image.model_bytes : kind->image.bytes();
}

class ChunkReceiver final : public grpc::ClientReadReactor<v1::FetchChunkResponse> {
 public:
  ChunkReceiver(std::shared_ptr<v1::Worker::Stub> peer, v1::FetchChunkRequest request,
                std::span<std::byte> image, std::function<void(Status)> done)
      : peer_(std::move(peer)),
        request_(std::move(request)),
        image_(image),
        done_(std::move(done)) {}

  void Start() {
    context_.set_deadline(absl::ToChronoTime(absl::Now() + kFetchDeadline));
    peer_->async()->FetchChunk(&context_, &request_, this);
    StartRead(&piece_);
    StartCall();
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return;
    const std::string& bytes = piece_.piece();
    if (bytes.size() > image_.size() - received_ ||
        ChecksumOfPiece(bytes, request_.key().data(), received_) != piece_.checksum()) {
      status_ = DataLoss("a chunk arrived damaged from byte {} on", received_);
      context_.TryCancel();
      return;
    }
    std::memcpy(image_.data() + received_, bytes.data(), bytes.size());
    received_ += bytes.size();
    StartRead(&piece_);
  }

  void OnDone(const grpc::Status& outcome) override {
    status_.Update(FromGrpcStatus(outcome));
    if (received_ < image_.size()) {
      status_.Update(DataLoss("{} bytes arrived of a chunk's {}", received_, image_.size()));
    }
    if (!status_.ok()) LogDebug("a chunk was not fetched", {{"error", status_}});
    done_(status_);
    delete this;
  }

  const std::shared_ptr<v1::Worker::Stub> peer_;
  const v1::FetchChunkRequest request_;
  const std::span<std::byte> image_;
  const std::function<void(Status)> done_;
  grpc::ClientContext context_;
  v1::FetchChunkResponse piece_;
  size_t received_ = 0;
  Status status_;
};

}  // namespace

ChunkSender::ChunkSender(const v1::FetchChunkRequest& request,
                         const std::optional<ChunkKind>& kind) {
  const StatusOr<size_t> bytes = CountBytesFor(request, kind);
  if (bytes.ok()) {
    bytes_ = *bytes;
    std::ranges::copy(request.key(), key_.begin());
  } else {
    Finish(ToGrpcStatus(bytes.status()));
  }
}

void ChunkSender::Send(StatusOr<LentImage> image) {
  if (image.ok()) {
    image_ = *std::move(image);
    SendNextPiece();
  } else {
    Finish(ToGrpcStatus(image.status()));
  }
}

void ChunkSender::SendNextPiece() {
  piece_.set_piece(image_->data() + sent_, std::min(kChunkPieceBytes, bytes_ - sent_));
  piece_.set_checksum(ChecksumOfPiece(piece_.piece(), key_.data(), sent_));
  sent_ += piece_.piece().size();
  StartWrite(&piece_);
}

void ChunkSender::OnWriteDone(bool ok) {
  if (ok && sent_ < bytes_) {
    SendNextPiece();
  } else {
    Finish(ok ? grpc::Status::OK : grpc::Status::CANCELLED);
  }
}

void ReceiveChunk(std::shared_ptr<v1::Worker::Stub> peer, v1::FetchChunkRequest request,
                  std::span<std::byte> image, std::function<void(Status)> done) {
  (new ChunkReceiver(std::move(peer), std::move(request), image, std::move(done)))->Start();
}

}  // namespace reprise
