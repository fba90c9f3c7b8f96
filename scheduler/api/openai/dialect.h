#pragma once

#include "scheduler/api/http/dialect.h"
#include "scheduler/config/options.h"
#include "scheduler/service/frontend.h"

namespace reprise::openai {

// OpenAI's chat completions, completions and models, and vLLM's routes for tokens. `frontend` must
// outlive every request.
http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits);

}  // namespace reprise::openai
