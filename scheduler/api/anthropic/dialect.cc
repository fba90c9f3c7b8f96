#include "scheduler/api/anthropic/dialect.h"

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "common/base/fault.h"
#include "scheduler/api/anthropic/errors.h"
#include "scheduler/api/anthropic/message_request.h"
#include "scheduler/api/anthropic/message_writer.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/shared/generate_call.h"
#include "scheduler/api/shared/tokenizer_calls.h"
#include "scheduler/request/answer_hint.h"

namespace reprise::anthropic {
namespace {

StatusOr<http::Dialect::Answerer> Replying(Frontend* frontend, const RequestLimits& limits,
                                           std::string_view body) {
  ASSIGN_OR_RETURN(MessageRequest request, ReadMessageRequest(body, limits));
  if (!request.generate.has_max_tokens()) return BadField("max_tokens", "is missing");
  auto writer = std::make_shared<MessageWriter>(request);
  return api::Generating(*frontend, std::move(request), std::move(writer));
}

http::Response DescribeCount(const StatusOr<v1::TokenizeResponse>& result) {
  if (!result.ok()) return ErrorResponse(result.status());
  return {.body = http::JsonObject().Add("input_tokens", result->tokens_size()).text()};
}

StatusOr<http::Dialect::Answerer> Counting(Frontend* frontend, const RequestLimits& limits,
                                           std::string_view body) {
  ASSIGN_OR_RETURN(MessageRequest request, ReadMessageRequest(body, limits));
  if (request.generate.truncate_prompt_tokens() != 0) {
    return BadField("truncate_prompt_tokens", "is set, but a count is of the whole prompt");
  }
  AddAnswerHint(request.generate);
  return api::Tokenizing(*frontend, std::move(request), /*add_special_tokens=*/false,
                         DescribeCount);
}

}  // namespace

http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits) {
  return {.actions = {{"/v1/messages", std::bind_front(Replying, &frontend, limits)},
                      {"/v1/messages/count_tokens", std::bind_front(Counting, &frontend, limits)}},
          .refusal = ErrorResponse};
}

}  // namespace reprise::anthropic
