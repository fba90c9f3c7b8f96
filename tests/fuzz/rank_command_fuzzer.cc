// The input is a command between ranks. One that unpacks packs to the same bytes.
#include "tests/fuzz/fuzzer.h"
#include "worker/ranks/command.h"

namespace reprise {

void Fuzz(std::string_view input) {
  ranks::Command command;
  StepPlan plan;
  if (IsRefusal(ranks::UnpackCommand(input, command, plan), {absl::StatusCode::kDataLoss})) return;
  REPRISE_CHECK(ranks::PackCommand(command, plan) == input);
}

}  // namespace reprise
