#include "cli/commands.h"
#include "common/flags/flag_set.h"
#include "common/hub/hub.h"
#include "worker/model/families/families.h"

namespace reprise::cli {

Status RunPull(Arguments arguments) {
  std::string model;
  bool weights = true;
  FlagSet flags(
      "reprise pull",
      "Downloads a model into the Hugging Face cache, or brings it up to date, and prints\n"
      "its folder. An interrupted download resumes. HF_HOME, HF_TOKEN and HF_ENDPOINT apply.");
  flags.AddPositional("MODEL", &model, "OWNER/NAME, or OWNER/NAME@REVISION");
  flags.Add("weights", &weights, "Without them, a model still serves 'reprise tokenize'");
  flags.ParseOrExit(arguments);

  ASSIGN_OR_RETURN(
      const std::filesystem::path folder,
      PullModel(model, weights ? ModelParts::kEverything : ModelParts::kTextFiles, CheckModelSpec));
  fmt::print("{}\n", folder.string());
  return OkStatus();
}

}  // namespace reprise::cli
