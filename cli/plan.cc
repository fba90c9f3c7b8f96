#include "cli/child_process.h"
#include "cli/commands.h"

namespace reprise::cli {

// The worker knows what a model needs, for it is the one that loads it.
Status RunPlan(Arguments arguments) {
  CommandLine worker = {"reprise-worker", {"plan"}};
  worker.arguments.insert(worker.arguments.end(), arguments.begin(), arguments.end());
  return Execute(worker);
}

}  // namespace reprise::cli
