#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/net/endpoint.h"
#include "reprise/v1/worker.grpc.pb.h"
#include "worker/cache/tiers/chunk_kind.h"
#include "worker/cache/tiers/peer_exchange.h"

namespace reprise {

// Connections to the workers that schedulers have named as sources. Thread-safe.
class PeerClient {
 public:
  // `tls` is this worker's own identity, which it shows to its peers too.
  PeerClient(TlsFiles tls, const ChunkKind& kind)
      : tls_(std::move(tls)), kind_(kind.Hash()), drafter_(kind.image.drafter()) {}

  // A source that cannot be dialled holds nothing, and nor does one that has missed that recall.
  PeerPrefix Reach(const v1::PrefixSource& source, const std::string& tenant,
                   int64_t recall_unix_ms);

 private:
  StatusOr<std::shared_ptr<v1::Worker::Stub>> StubFor(const v1::PrefixSource& source);

  const TlsFiles tls_;
  const uint64_t kind_;
  const DrafterTag drafter_;
  absl::Mutex mutex_;
  // By address and certificate name.
  absl::flat_hash_map<std::pair<std::string, std::string>, std::shared_ptr<v1::Worker::Stub>> stubs_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
