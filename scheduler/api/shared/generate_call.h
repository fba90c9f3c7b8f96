#pragma once

#include <memory>

#include "scheduler/api/http/dialect.h"
#include "scheduler/api/shared/reply_writer.h"
#include "scheduler/api/shared/request.h"
#include "scheduler/service/frontend.h"

namespace reprise::api {

// Answers with one Generate for each choice of each prompt. Replies are read no faster than the
// client takes them, and are all cancelled if it leaves or if one fails.
http::Dialect::Answerer Generating(Frontend& frontend, Request request,
                                   std::shared_ptr<ReplyWriter> writer);

}  // namespace reprise::api
