// What `reprise bench` sends.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/client.h"
#include "common/base/status.h"

namespace reprise::cli {

// A series of requests, each sent when the one before it has been answered.
struct Conversation {
  absl::Duration start;  // Not before this long after the run begins.
  int turns = 1;
  // Makes `request`, which holds the turn before, into turn `turn`. `previous` is null for turn 0.
  std::function<void(int turn, const Reply* previous, v1::GenerateRequest& request)> extend;
};

struct Workload {
  std::vector<Conversation> conversations;  // In order of start.
  int too_long = 0;                         // Requests left out because they exceed the context.
};

// Sizes are in words for a model that chats, and in tokens for one that does not.
struct MadeUpChats {
  int turns = 3;
  int system_words = 200;  // Shared by all conversations.
  int message_words = 50;
};

Workload MakeUpChats(const MadeUpChats& shape, int conversations, uint64_t seed,
                     const v1::ModelInfo& model);

// The two readers stop once they have `conversations`.

// Reads MT-Bench's format: a JSON object on each line, whose "turns" are the user's messages.
StatusOr<Workload> ReadQuestions(const std::filesystem::path& path, int conversations);

struct TraceReplay {
  double speed = 1;        // 2 halves the time between arrivals.
  int block_tokens = 512;  // How many tokens each of the trace's blocks becomes.
};

// Reads a Mooncake trace. Equal block ids become equal tokens, so prompts share what the trace's
// do.
StatusOr<Workload> ReadTraceWorkload(const std::filesystem::path& path, int conversations,
                                     const TraceReplay& replay, const v1::ModelInfo& model);

}  // namespace reprise::cli
