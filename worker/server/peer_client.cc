#include "worker/server/peer_client.h"

#include <grpcpp/channel.h>
#include <xxhash.h>

#include <cstring>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "common/rpc/channel.h"
#include "common/rpc/status.h"

namespace reprise {
namespace {

// A request waits this long for a frozen peer, and then computes the rest.
constexpr absl::Duration kFetchDeadline = absl::Seconds(3);
// Workers come and go under new addresses. Past this many, all are dialled afresh.
constexpr size_t kMaxPeers = 64;

struct FetchCall {
  grpc::ClientContext context;
  v1::FetchChunkRequest request;
  v1::FetchChunkResponse response;
};

Status UnpackImage(const v1::FetchChunkResponse& message, std::span<std::byte> image) {
  const std::string& bytes = message.image();
  if (bytes.size() != image.size() ||
      XXH3_64bits(bytes.data(), bytes.size()) != message.checksum()) {
    return DataLoss("a chunk of {} bytes arrived damaged", bytes.size());
  }
  std::memcpy(image.data(), bytes.data(), bytes.size());
  return OkStatus();
}

}  // namespace

void PackImage(std::span<const std::byte> image, v1::FetchChunkResponse& message) {
  message.set_image(image.data(), image.size());
  message.set_checksum(XXH3_64bits(image.data(), image.size()));
}

StatusOr<std::shared_ptr<v1::Worker::Stub>> PeerClient::StubFor(const v1::PrefixSource& source) {
  RETURN_IF_ERROR(HostPort::Parse(source.address()).status());
  const std::pair name(source.address(), source.tls_name());
  const absl::MutexLock lock(&mutex_);
  if (const auto found = stubs_.find(name); found != stubs_.end()) return found->second;
  ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel,
                   OpenChannel(source.address(), {.tls = tls_, .server_name = source.tls_name()}));
  if (stubs_.size() >= kMaxPeers) stubs_.clear();
  return stubs_[name] = v1::Worker::NewStub(channel);
}

PeerPrefix PeerClient::Reach(const v1::PrefixSource& source, const std::string& tenant) {
  const StatusOr<std::shared_ptr<v1::Worker::Stub>> stub = StubFor(source);
  if (!stub.ok()) {
    LogWarning("a peer cannot be dialled",
               {{"address", source.address()}, {"error", stub.status()}});
    return {};
  }
  const auto fetch = [stub = *stub, tenant, kind = kind_](const ChunkKey& key,
                                                          std::span<std::byte> image,
                                                          std::function<void(Status)> done) {
    const auto call = std::make_shared<FetchCall>();
    call->context.set_deadline(absl::ToChronoTime(absl::Now() + kFetchDeadline));
    call->request.set_tenant(tenant);
    call->request.set_key(key.data(), key.size());
    call->request.set_kind(kind);
    stub->async()->FetchChunk(&call->context, &call->request, &call->response,
                              [call, image, done = std::move(done)](const grpc::Status& outcome) {
                                const Status status = outcome.ok()
                                                          ? UnpackImage(call->response, image)
                                                          : FromGrpcStatus(outcome);
                                if (!status.ok())
                                  LogDebug("a chunk was not fetched", {{"error", status}});
                                done(status);
                              });
  };
  return {.fetch = fetch, .tokens = source.tokens()};
}

}  // namespace reprise
