#pragma once

#include <memory>
#include <string>

#include "worker/model/checkpoint.h"
#include "worker/model/model.h"
#include "worker/options.h"

namespace reprise {

// The model that a worker's options name, on the device that they name.
struct LoadedModel {
  static StatusOr<LoadedModel> Load(const WorkerOptions& options);

  std::string name;  // What clients ask for.
  bool on_gpu = false;
  Checkpoint checkpoint;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
};

}  // namespace reprise
