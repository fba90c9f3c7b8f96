#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/status.h"
#include "scheduler/api/shared/members.h"
#include "scheduler/api/shared/request.h"
#include "scheduler/config/options.h"

namespace reprise::openai {

enum class Endpoint : uint8_t { kChat, kCompletions };

// How a client wants its answer written.
struct ReplyShape {
  Endpoint endpoint = Endpoint::kChat;
  int prompts = 1;
  int choices = 1;  // Of each prompt.
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;  // Each chunk has its choice's usage so far.
  bool echo = false;
  bool token_ids = false;
  // How many of the likeliest tokens to list, in `logprobs` and in `prompt_logprobs`.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
};

struct CompletionRequest : api::Request {
  ReplyShape shape;
};

// The members that make a chat's prompt, and its choice of tools.
void ReadChat(api::Members& body, api::Request& request);

// Any member that is unknown or not implemented is refused by name, unless it cannot change the
// answer.
StatusOr<CompletionRequest> ReadCompletionRequest(Endpoint endpoint, std::string_view body,
                                                  const RequestLimits& limits);

}  // namespace reprise::openai
