// What the leader tells ranks to do. It alone decides, so ranks cannot drift apart over a choice
// that depends on timing. A rank answers each command, in order, or raises the alarm.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/model/model.h"
#include "worker/ranks/wire.h"

namespace reprise::ranks {

// Goes up with any change to the greeting, the commands, their answers, or a struct that they
// carry.
inline constexpr int kProtocolVersion = 9;

// Each is a method of Model or Runner. Beside it stands what the answer packs.
enum class Verb : int32_t {
  kFixedBytes,  // Model::FixedBytes, Backend::FreeBytes
  kPageBytes,   // Model::PageBytes
  kMakeRunner,
  kDropRunner,
  kLaunch,
  kLaunchDraft,
  kSupplyMasks,
  kAwait,          // The picks.
  kProfile,        // The names, the calls, the seconds.
  kReadKv,         // The rows, with zeros for what the rank does not hold.
  kReadLogits,     // The logits.
  kPageRegions,    // The regions, whose addresses mean something only in the rank's process.
  kServePages,     // The same. Ranks above 0, which are processes, also start a PageServer.
  kWriteAdapters,  // Nothing. Each rank's command has its own piece, in place of masks.
};

// Which fields matter depends on the verb.
struct Command {
  Verb verb = Verb::kAwait;
  int32_t runner = 0;  // The leader numbers them.
  RunnerLimits limits;
  int32_t layer = 0;
  int32_t page = 0;
  int32_t output = 0;
  int64_t offset = 0;
};

inline std::string PackCommand(const Command& command, const StepPlan& plan = {},
                               std::span<const uint32_t> masks = {}) {
  return Pack(command, plan.sequences, plan.tokens, plan.pages, plan.outputs, plan.biases,
              plan.states.runs, plan.states.saves, plan.states.pages,
              std::vector(masks.begin(), masks.end()));
}

inline Status UnpackCommand(std::string_view bytes, Command& command, StepPlan& plan,
                            std::vector<uint32_t>& masks) {
  return Unpack(bytes, command, plan.sequences, plan.tokens, plan.pages, plan.outputs, plan.biases,
                plan.states.runs, plan.states.saves, plan.states.pages, masks);
}

}  // namespace reprise::ranks
