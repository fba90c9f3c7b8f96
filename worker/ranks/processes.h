// Ranks as processes, on one host or several. Rank 0 is the leader, which runs the engine. The
// others dial it, in any order and perhaps before it has started.
//
// Each makes its Leader or Follower before it downloads and hashes its checkpoint. From then on the
// others hear of it, and wait for it however long that takes. They give up on a rank of which they
// have heard nothing for GroupOptions::start_timeout.
#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/net/endpoint.h"
#include "worker/model/model.h"
#include "worker/ranks/group.h"
#include "worker/ranks/lobby.h"

namespace reprise::ranks {

struct ProcessOptions {
  GroupOptions group;
  HostPort leader;
  Trust trust;
  std::optional<Fabric> fabric;  // Without one, blocks pass through the leader's links.
};

class Leader {
 public:
  static StatusOr<Leader> Listen(ProcessOptions options);

  // Waits until every other rank has joined, and then stops listening. One whose weights or
  // settings differ is told which, and turned away. `backend` must outlive the model.
  StatusOr<std::unique_ptr<Model>> Load(Backend& backend, const Checkpoint& checkpoint) &&;

 private:
  Leader(ProcessOptions options, Socket listener);

  Status AdmitAll(Group& group, const Settings& settings, std::string_view ticket);

  ProcessOptions options_;
  std::unique_ptr<Lobby> lobby_;
};

class Follower {
 public:
  Follower(int rank, ProcessOptions options);

  // Leaving before the leader has finished fails the group.
  ~Follower();

  // Dials until the leader admits this rank. Call it once. `backend` must outlive this.
  Status Join(Backend& backend, const Checkpoint& checkpoint);

  // After Join. Empty while the group runs. Then OK if the leader ended it, or else what went
  // wrong.
  std::optional<Status> outcome() const;

 private:
  const int number_;
  const ProcessOptions options_;
  absl::Notification prepared_;
  std::jthread herald_;  // Until then, it tells the leader to wait.
  Alarm alarm_;
  std::unique_ptr<Link> link_;
  std::unique_ptr<Rank> rank_;
};

}  // namespace reprise::ranks
