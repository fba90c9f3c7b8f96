// Ranks as processes, on one host or several. Rank 0 is the leader, which runs the engine. The
// others dial it, in any order and perhaps before it has started.
#pragma once

#include <memory>
#include <optional>

#include "common/rpc/endpoint.h"
#include "worker/model/model.h"
#include "worker/ranks/group.h"

namespace reprise::ranks {

struct ProcessOptions {
  GroupOptions group;
  HostPort leader;
  std::optional<Fabric> fabric;  // Without one, blocks pass through the leader's links.
};

// Listens until every other rank has joined. One whose weights or settings differ is told which,
// and turned away. `backend` must outlive the model.
StatusOr<std::unique_ptr<Model>> LoadAsLeader(Backend& backend, const Checkpoint& checkpoint,
                                              const ProcessOptions& options);

class Follower {
 public:
  // Dials until the leader answers. `backend` must outlive the result.
  static StatusOr<std::unique_ptr<Follower>> Join(int rank, Backend& backend,
                                                  const Checkpoint& checkpoint,
                                                  const ProcessOptions& options);

  // Leaving before the leader has finished fails the group.
  ~Follower();

  // Empty while the group runs. Then OK if the leader ended it, or else what went wrong.
  std::optional<Status> outcome() const;

 private:
  Follower() = default;

  Alarm alarm_;
  std::unique_ptr<Link> link_;
  std::unique_ptr<Rank> rank_;
};

}  // namespace reprise::ranks
