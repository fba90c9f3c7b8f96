#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/config/options.h"

namespace reprise::openai {

enum class Endpoint : uint8_t { kChat, kCompletions };

// How a client wants its answer written.
struct ReplyShape {
  Endpoint endpoint = Endpoint::kChat;
  int choices = 1;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;  // Each chunk has its choice's usage so far.
};

struct CompletionRequest {
  v1::GenerateRequest generate;  // Of the first choice.
  ReplyShape shape;
  std::string routing_hint;
};

// Reads the body of an OpenAI request. Null means unset. A member of the wrong type is refused by
// name, as is any that is unknown or not implemented, unless it cannot change the answer. The
// ranges of values are left to the request path, which checks them for both protocols.
StatusOr<CompletionRequest> ReadCompletionRequest(Endpoint endpoint, std::string_view body,
                                                  const RequestLimits& limits);

}  // namespace reprise::openai
