#include "worker/server/peer_client.h"

#include <grpcpp/channel.h>

#include "common/base/log.h"
#include "common/rpc/channel.h"
#include "worker/server/chunk_stream.h"

namespace reprise {
namespace {

// Workers come and go under new addresses. Past this many, all are dialled afresh.
constexpr size_t kMaxPeers = 64;

}  // namespace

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

PeerPrefix PeerClient::Reach(const v1::PrefixSource& source, const std::string& tenant,
                             int64_t recall_unix_ms) {
  const StatusOr<std::shared_ptr<v1::Worker::Stub>> stub = StubFor(source);
  if (!stub.ok()) {
    LogWarning("a peer cannot be dialled",
               {{"address", source.address()}, {"error", stub.status()}});
    return {};
  }
  v1::FetchChunkRequest common;
  common.set_tenant(tenant);
  common.set_kind(kind_);
  common.set_recall_unix_ms(recall_unix_ms);
  common.set_drafter(static_cast<uint64_t>(drafter_));
  const auto fetch = [stub = *stub, common](const ChunkKey& key, std::span<std::byte> image,
                                            std::function<void(Status)> done) {
    v1::FetchChunkRequest request = common;
    request.set_key(key.data(), key.size());
    ReceiveChunk(stub, std::move(request), image, std::move(done));
  };
  return {.fetch = fetch, .tokens = source.tokens()};
}

}  // namespace reprise
