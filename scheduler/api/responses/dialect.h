#pragma once

#include "scheduler/api/http/dialect.h"
#include "scheduler/config/options.h"
#include "scheduler/service/frontend.h"

namespace reprise::responses {

// OpenAI's Responses API, with nothing stored. `frontend` must outlive every request.
http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits);

}  // namespace reprise::responses
