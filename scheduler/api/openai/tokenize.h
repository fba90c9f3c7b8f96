// The two routes that vLLM adds to OpenAI's API, between text and token ids.
#pragma once

#include <string_view>

#include "common/base/status.h"
#include "scheduler/api/http/dialect.h"
#include "scheduler/config/options.h"
#include "scheduler/service/frontend.h"

namespace reprise::openai {

StatusOr<http::Dialect::Answerer> ReadTokenize(Frontend* frontend, const RequestLimits& limits,
                                               std::string_view body);
StatusOr<http::Dialect::Answerer> ReadDetokenize(Frontend* frontend, const RequestLimits& limits,
                                                 std::string_view body);

}  // namespace reprise::openai
