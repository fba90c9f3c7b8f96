#include "worker/loaded_model.h"

#include <filesystem>
#include <utility>

#include "common/model/hub.h"
#include "worker/backends.h"
#include "worker/model/load_model.h"

namespace reprise {
namespace {

StatusOr<Checkpoint> OpenCheckpoint(const WorkerOptions& options) {
  const ModelParts parts =
      options.random_weights ? ModelParts::kTextFiles : ModelParts::kEverything;
  ASSIGN_OR_RETURN(const std::filesystem::path folder, ResolveModel(options.model, parts));
  if (!options.random_weights) return Checkpoint::Open(folder);
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(folder));
  return Checkpoint::WithRandomWeights(std::move(files));
}

std::string ServedName(const WorkerOptions& options) {
  if (!options.model_name.empty()) return options.model_name;
  std::error_code error;
  if (!std::filesystem::is_directory(options.model, error)) return options.model;
  const std::filesystem::path folder = std::filesystem::absolute(options.model, error) / "";
  return folder.lexically_normal().parent_path().filename();
}

}  // namespace

StatusOr<LoadedModel> LoadedModel::Load(const WorkerOptions& options) {
  ASSIGN_OR_RETURN(const std::string_view device, ResolveDevice(options.device));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(options));
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, MakeBackend(device, options.threads));
  ASSIGN_OR_RETURN(std::unique_ptr<Model> model, LoadModel(*backend, checkpoint, options.slices));
  return LoadedModel{.name = ServedName(options),
                     .on_gpu = device == "cuda",
                     .checkpoint = std::move(checkpoint),
                     .backend = std::move(backend),
                     .model = std::move(model)};
}

}  // namespace reprise
