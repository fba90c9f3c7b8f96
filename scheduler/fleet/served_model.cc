#include "scheduler/fleet/served_model.h"

#include "common/checkpoint/support_check.h"
#include "worker/model/families/families.h"

namespace reprise {

StatusOr<std::shared_ptr<const ServedModel>> ServedModel::Create(const ModelFiles& files,
                                                                 int vocabulary,
                                                                 const ChatOptions& options) {
  auto model = std::make_shared<ServedModel>();
  model->vocabulary = vocabulary;
  if (const StatusOr<ModelSpec> spec = ReadModelSpec(files); spec.ok()) {
    model->max_context = spec->extension ? spec->extension->max_context : spec->max_context;
  }
  ASSIGN_OR_RETURN(model->defaults, ParseGenerationDefaults(files));
  RETURN_IF_ERROR(RefuseOtherGenerationSettings(files));
  model->eos_ids = model->defaults.eos_ids;
  if (files.Find(kTokenizerFile) != nullptr) {
    ASSIGN_OR_RETURN(model->prompts, PromptBuilder::Create(files, options));
    model->eos_ids.assign(model->prompts->eos_tokens().begin(), model->prompts->eos_tokens().end());
  }
  // A worker refuses a stop id that it could never pick.
  std::erase_if(model->eos_ids, [&](TokenId id) { return id >= vocabulary; });
  return model;
}

}  // namespace reprise
