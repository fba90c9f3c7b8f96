#pragma once

#include "scheduler/api/http/dialect.h"
#include "scheduler/config/options.h"
#include "scheduler/service/frontend.h"

namespace reprise::anthropic {

// Anthropic's Messages API. `frontend` must outlive every request.
http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits);

}  // namespace reprise::anthropic
