// Answers that come from a model's tokenizer, and need no worker.
#pragma once

#include <functional>

#include "common/base/status.h"
#include "common/net/http/message.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/dialect.h"
#include "scheduler/api/shared/request.h"
#include "scheduler/service/frontend.h"

namespace reprise::api {

// It runs on any thread.
template <typename Result>
using Describe = std::function<http::Response(const StatusOr<Result>&)>;

// Tokenizes the chat or the text of `request`.
http::Dialect::Answerer Tokenizing(Frontend& frontend, Request request, bool add_special_tokens,
                                   Describe<v1::TokenizeResponse> describe);

http::Dialect::Answerer Detokenizing(Frontend& frontend, v1::DetokenizeRequest request,
                                     Describe<v1::DetokenizeResponse> describe);

}  // namespace reprise::api
