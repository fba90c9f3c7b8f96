#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/shared/request.h"
#include "scheduler/config/options.h"

namespace reprise::responses {

// What the answer needs of the request.
struct ResponseShape {
  struct Function {
    std::string space;
    std::string name;
  };

  http::JsonObject echo;                      // The options that a response repeats.
  std::map<std::string, Function> qualified;  // The functions in namespaces, by QualifiedName.
  bool packs_reasoning = false;               // Reasoning items have `encrypted_content`.
};

struct ResponseRequest : api::Request {
  ResponseShape shape;
};

// Any member that is unknown or not implemented is refused by name, unless it cannot change the
// answer.
StatusOr<ResponseRequest> ReadResponseRequest(std::string_view body, const RequestLimits& limits);

}  // namespace reprise::responses
