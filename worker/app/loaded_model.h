#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/adapters/adapter_supply.h"
#include "worker/config/options.h"
#include "worker/model/checkpoint.h"
#include "worker/model/model.h"
#include "worker/ranks/processes.h"

namespace reprise {

// The model that a worker's options name, on the device that they name.
struct LoadedModel {
  // `listen` says whom to trust as a rank, and matters only with --leader.
  static StatusOr<LoadedModel> Load(const WorkerOptions& options,
                                    const WorkerListenOptions& listen = {});

  std::string name;  // What clients ask for.
  bool on_gpu = false;
  int ranks = 1;
  Checkpoint checkpoint;
  std::unique_ptr<Backend> backend;                      // Rank 0's.
  std::vector<std::unique_ptr<Backend>> other_backends;  // Of the other ranks in this process.
  std::unique_ptr<Model> model;
  std::optional<AdapterSupply> adapters;  // Load sets it, and a server needs it.
};

// In a process with a --rank above 0, its part of the leader's model.
struct JoinedRank {
  static StatusOr<JoinedRank> Join(const WorkerOptions& options, const WorkerListenOptions& listen);

  std::unique_ptr<Backend> backend;
  std::unique_ptr<ranks::Follower> follower;
};

// Sets the variables that CUDA and NCCL need for `options`. Call it before any thread starts.
void PrepareEnvironment(const PlacementOptions& options);

}  // namespace reprise
