// Both ends of Worker.FetchChunk.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/rpc/endpoint.h"
#include "reprise/v1/worker.grpc.pb.h"
#include "worker/tiers/peer_exchange.h"

namespace reprise {

void PackImage(std::span<const std::byte> image, v1::FetchChunkResponse& message);

// Connections to the workers that schedulers have named as sources. Thread-safe.
class PeerClient {
 public:
  // `tls` is this worker's own identity, which it shows to its peers too.
  PeerClient(TlsFiles tls, uint64_t kind) : tls_(std::move(tls)), kind_(kind) {}

  // A source that cannot be dialled holds nothing.
  PeerPrefix Reach(const v1::PrefixSource& source, const std::string& tenant);

 private:
  StatusOr<std::shared_ptr<v1::Worker::Stub>> StubFor(const v1::PrefixSource& source);

  const TlsFiles tls_;
  const uint64_t kind_;
  absl::Mutex mutex_;
  // By address and certificate name.
  absl::flat_hash_map<std::pair<std::string, std::string>, std::shared_ptr<v1::Worker::Stub>> stubs_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
