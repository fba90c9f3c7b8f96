#include "worker/app/loaded_model.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/strings/str_replace.h"
#include "common/checkpoint/own_template.h"
#include "common/hub/hub.h"
#include "kernels/host/machine.h"
#include "worker/app/backends.h"
#include "worker/engine/sizing.h"
#include "worker/model/families/families.h"
#include "worker/model/load_model.h"
#include "worker/ranks/parallel_model.h"

namespace reprise {
namespace {

ModelParts PartsFor(const ModelOptions& options) {
  return options.random_weights ? ModelParts::kTextFiles : ModelParts::kEverything;
}

StatusOr<Checkpoint> OpenCheckpoint(const ModelOptions& options, DraftHeadUse draft_head) {
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   ResolveModel(options.source, PartsFor(options), CheckModelSpec));
  ASSIGN_OR_RETURN(ModelFiles files, ReadWithChatTemplate(folder, options.chat_template));
  if (!options.random_weights) return Checkpoint::Open(folder, std::move(files), draft_head);
  return Checkpoint::WithRandomWeights(std::move(files), draft_head);
}

std::string ServedName(const ModelOptions& options) {
  if (!options.served_name.empty()) return options.served_name;
  std::error_code error;
  if (!std::filesystem::is_directory(options.source, error)) return options.source;
  const std::filesystem::path folder =
      (std::filesystem::absolute(options.source, error) / "").lexically_normal().parent_path();
  // The hub's cache keeps OWNER/NAME in models--OWNER--NAME/snapshots/COMMIT.
  const std::string repository = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !repository.starts_with("models--")) {
    return folder.filename();
  }
  return absl::StrReplaceAll(repository, {{"models--", ""}, {"--", "/"}});
}

// Where the ranks run. It is known at once, before any download.
struct Placement {
  std::string_view device;
  int gpus = 0;
  int ranks = 1;

  bool on_gpu() const { return gpus > 0; }
};

StatusOr<Placement> Place(const PlacementOptions& options, int slices) {
  Placement placement;
  ASSIGN_OR_RETURN(placement.device, ResolveDevice(options.device));
  if (placement.device == "cuda") {
    ASSIGN_OR_RETURN(placement.gpus, CountGpus());
  }
  ASSIGN_OR_RETURN(placement.ranks, ChooseRanks(options, slices, placement.gpus));
  return placement;
}

// The backends of the ranks that this process runs.
StatusOr<std::vector<std::unique_ptr<Backend>>> MakeBackends(const PlacementOptions& options,
                                                             const Placement& placement) {
  const int count = options.leader.empty() ? placement.ranks : 1;
  const int gpus = placement.on_gpu() && !options.share_gpu ? placement.gpus : 1;
  const int threads = std::max((options.threads > 0 ? options.threads : UsableCores()) / count, 1);
  // NCCL's manual warns that graphs may deadlock in a process with several GPUs. Threads that share
  // one do without them too, since they are there to test that form.
  const bool graphs = count == 1;
  std::vector<std::unique_ptr<Backend>> backends(count);
  for (int index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(backends[index],
                     MakeBackend(placement.device, threads, (options.rank + index) % gpus, graphs));
  }
  return backends;
}

// All but the model itself.
StatusOr<LoadedModel> Prepare(const WorkerOptions& options, const Placement& placement) {
  ASSIGN_OR_RETURN(auto backends, MakeBackends(options.placement, placement));
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   OpenCheckpoint(options.model, ChooseDraftHeadUse(options.sizing)));
  checkpoint.ExtendContextTo(options.sizing.max_context);
  if (options.model.activations == "fp8") RETURN_IF_ERROR(checkpoint.UseFp8Activations());
  RETURN_IF_ERROR(PrepareDrafts(options.sizing, PartsFor(options.model), checkpoint));
  if (options.model.kv_dtype == "fp8") checkpoint.UseFp8Kv();
  std::unique_ptr<Backend> first = std::move(backends.front());
  backends.erase(backends.begin());
  return LoadedModel{.name = ServedName(options.model),
                     .on_gpu = placement.on_gpu(),
                     .ranks = placement.ranks,
                     .checkpoint = std::move(checkpoint),
                     .backend = std::move(first),
                     .other_backends = std::move(backends)};
}

ranks::GroupOptions GroupOptionsOf(const WorkerOptions& options, const Placement& placement) {
  return {.ranks = placement.ranks,
          .slices = options.model.slices,
          .timeout = options.placement.rank_timeout,
          .share_memory =
              placement.on_gpu() ? options.placement.share_gpu : options.placement.leader.empty()};
}

StatusOr<ranks::ProcessOptions> ProcessOptionsOf(const WorkerOptions& options,
                                                 const WorkerListenOptions& listen,
                                                 const Placement& placement) {
  ASSIGN_OR_RETURN(HostPort leader, HostPort::Parse(options.placement.leader));
  ASSIGN_OR_RETURN(ranks::Trust trust,
                   ranks::Trust::Load(listen.tls, listen.allow_unauthenticated));
  return ranks::ProcessOptions{GroupOptionsOf(options, placement), std::move(leader),
                               std::move(trust), FabricBetweenProcesses(placement.on_gpu())};
}

StatusOr<std::unique_ptr<Model>> LoadInThisProcess(const WorkerOptions& options,
                                                   const Placement& placement,
                                                   const LoadedModel& loaded) {
  if (loaded.ranks == 1) return LoadModel(*loaded.backend, loaded.checkpoint, options.model.slices);
  std::vector<Backend*> backends = {loaded.backend.get()};
  for (const auto& backend : loaded.other_backends) backends.push_back(backend.get());
  ASSIGN_OR_RETURN(
      const Connector connect,
      ConnectorBetweenThreads(loaded.on_gpu, options.placement.share_gpu, loaded.ranks));
  return ranks::LoadOnThreads(backends, connect, loaded.checkpoint,
                              GroupOptionsOf(options, placement));
}

}  // namespace

StatusOr<LoadedModel> LoadedModel::Load(const WorkerOptions& options,
                                        const WorkerListenOptions& listen) {
  ASSIGN_OR_RETURN(const Placement placement, Place(options.placement, options.model.slices));
  std::optional<ranks::Leader> leader;
  if (!options.placement.leader.empty()) {
    ASSIGN_OR_RETURN(auto processes, ProcessOptionsOf(options, listen, placement));
    ASSIGN_OR_RETURN(leader, ranks::Leader::Listen(std::move(processes)));
  }
  ASSIGN_OR_RETURN(LoadedModel loaded, Prepare(options, placement));
  ASSIGN_OR_RETURN(loaded.adapters, AdapterSupply::Open(options.adapters, loaded.checkpoint,
                                                        options.model.slices, loaded.ranks));
  for (const auto& [name, adapter] : loaded.adapters->given()) {
    RETURN_IF_ERROR(CheckAdapterName(name, loaded.name, options.model.aliases));
  }
  ASSIGN_OR_RETURN(loaded.model, leader
                                     ? std::move(*leader).Load(*loaded.backend, loaded.checkpoint)
                                     : LoadInThisProcess(options, placement, loaded));
  return loaded;
}

StatusOr<JoinedRank> JoinedRank::Join(const WorkerOptions& options,
                                      const WorkerListenOptions& listen) {
  ASSIGN_OR_RETURN(const Placement placement, Place(options.placement, options.model.slices));
  ASSIGN_OR_RETURN(auto processes, ProcessOptionsOf(options, listen, placement));
  auto follower = std::make_unique<ranks::Follower>(options.placement.rank, std::move(processes));
  ASSIGN_OR_RETURN(LoadedModel loaded, Prepare(options, placement));
  RETURN_IF_ERROR(follower->Join(*loaded.backend, loaded.checkpoint));
  return JoinedRank{std::move(loaded.backend), std::move(follower)};
}

void PrepareEnvironment(const PlacementOptions& options) {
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
