#include "worker/loaded_model.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/strings/str_replace.h"
#include "common/model/hub.h"
#include "kernels/host/machine.h"
#include "worker/backends.h"
#include "worker/model/load_model.h"
#include "worker/ranks/parallel_model.h"
#include "worker/sizing.h"

namespace reprise {
namespace {

StatusOr<Checkpoint> OpenCheckpoint(const WorkerOptions& options) {
  const ModelParts parts =
      options.random_weights ? ModelParts::kTextFiles : ModelParts::kEverything;
  ASSIGN_OR_RETURN(const std::filesystem::path folder, ResolveModel(options.model, parts));
  if (!options.random_weights) return Checkpoint::Open(folder, ChooseMtpUse(options));
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(folder));
  return Checkpoint::WithRandomWeights(std::move(files), ChooseMtpUse(options));
}

std::string ServedName(const WorkerOptions& options) {
  if (!options.model_name.empty()) return options.model_name;
  std::error_code error;
  if (!std::filesystem::is_directory(options.model, error)) return options.model;
  const std::filesystem::path folder =
      (std::filesystem::absolute(options.model, error) / "").lexically_normal().parent_path();
  // The hub's cache keeps OWNER/NAME in models--OWNER--NAME/snapshots/COMMIT.
  const std::string repository = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !repository.starts_with("models--")) {
    return folder.filename();
  }
  return absl::StrReplaceAll(repository, {{"models--", ""}, {"--", "/"}});
}

// The backends of the ranks that this process runs.
StatusOr<std::vector<std::unique_ptr<Backend>>> MakeBackends(const WorkerOptions& options,
                                                             std::string_view device, int ranks) {
  const int count = options.leader.empty() ? ranks : 1;
  const int gpus = device == "cuda" && !options.share_gpu ? CountGpus() : 1;
  const int threads = std::max((options.threads > 0 ? options.threads : UsableCores()) / count, 1);
  std::vector<std::unique_ptr<Backend>> backends(count);
  for (int index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(backends[index], MakeBackend(device, threads, (options.rank + index) % gpus));
  }
  return backends;
}

// All but the model itself.
StatusOr<LoadedModel> Prepare(const WorkerOptions& options) {
  ASSIGN_OR_RETURN(const std::string_view device, ResolveDevice(options.device));
  const bool on_gpu = device == "cuda";
  ASSIGN_OR_RETURN(const int ranks, ChooseRanks(options, on_gpu ? CountGpus() : 0));
  ASSIGN_OR_RETURN(auto backends, MakeBackends(options, device, ranks));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(options));
  RETURN_IF_ERROR(CheckDraft(options, checkpoint));
  std::unique_ptr<Backend> first = std::move(backends.front());
  backends.erase(backends.begin());
  return LoadedModel{.name = ServedName(options),
                     .on_gpu = on_gpu,
                     .ranks = ranks,
                     .checkpoint = std::move(checkpoint),
                     .backend = std::move(first),
                     .other_backends = std::move(backends)};
}

ranks::GroupOptions GroupOptionsOf(const WorkerOptions& options, const LoadedModel& loaded) {
  return {.ranks = loaded.ranks,
          .slices = options.slices,
          .timeout = options.rank_timeout,
          .share_memory = loaded.on_gpu ? options.share_gpu : options.leader.empty()};
}

StatusOr<ranks::ProcessOptions> ProcessOptionsOf(const WorkerOptions& options,
                                                 const LoadedModel& loaded) {
  ASSIGN_OR_RETURN(HostPort leader, HostPort::Parse(options.leader));
  return ranks::ProcessOptions{GroupOptionsOf(options, loaded), std::move(leader),
                               FabricBetweenProcesses(loaded.on_gpu)};
}

StatusOr<std::unique_ptr<Model>> LoadRanks(const WorkerOptions& options,
                                           const LoadedModel& loaded) {
  if (loaded.ranks == 1) return LoadModel(*loaded.backend, loaded.checkpoint, options.slices);
  if (!options.leader.empty()) {
    ASSIGN_OR_RETURN(const ranks::ProcessOptions processes, ProcessOptionsOf(options, loaded));
    return ranks::LoadAsLeader(*loaded.backend, loaded.checkpoint, processes);
  }
  std::vector<Backend*> backends = {loaded.backend.get()};
  for (const auto& backend : loaded.other_backends) backends.push_back(backend.get());
  ASSIGN_OR_RETURN(const Connector connect,
                   ConnectorBetweenThreads(loaded.on_gpu, options.share_gpu, loaded.ranks));
  return ranks::LoadOnThreads(backends, connect, loaded.checkpoint,
                              GroupOptionsOf(options, loaded));
}

}  // namespace

StatusOr<LoadedModel> LoadedModel::Load(const WorkerOptions& options) {
  ASSIGN_OR_RETURN(LoadedModel loaded, Prepare(options));
  ASSIGN_OR_RETURN(loaded.model, LoadRanks(options, loaded));
  return loaded;
}

StatusOr<JoinedRank> JoinedRank::Join(const WorkerOptions& options) {
  ASSIGN_OR_RETURN(LoadedModel loaded, Prepare(options));
  ASSIGN_OR_RETURN(const ranks::ProcessOptions processes, ProcessOptionsOf(options, loaded));
  ASSIGN_OR_RETURN(auto follower, ranks::Follower::Join(options.rank, *loaded.backend,
                                                        loaded.checkpoint, processes));
  return JoinedRank{std::move(loaded.backend), std::move(follower)};
}

void PrepareEnvironment(const WorkerOptions& options) {
  if (!options.share_gpu) return;
  const auto suggest = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), /*replace=*/0);
  };
  // Ranks wait for each other on the GPU, so no two of their streams may share a hardware queue.
  suggest("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  // NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
  suggest("NCCL_HOSTID", fmt::format("rank{}", options.rank));
  suggest("NCCL_SOCKET_IFNAME", "lo");
  suggest("NCCL_IB_DISABLE", "1");
}

}  // namespace reprise
