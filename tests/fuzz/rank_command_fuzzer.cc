// The input is a command between ranks. One that unpacks packs to the same bytes.
#include "tests/fuzz/fuzzer.h"
#include "worker/ranks/command.h"

namespace reprise {

void Fuzz(std::string_view input) {
  ranks::Command command;
  StepPlan plan;
  std::vector<uint32_t> masks;
  const Status status = ranks::UnpackCommand(input, command, plan, masks);
  if (IsRefusal(status, {absl::StatusCode::kDataLoss})) return;
  REPRISE_CHECK(ranks::PackCommand(command, plan, masks) == input);
}

}  // namespace reprise
