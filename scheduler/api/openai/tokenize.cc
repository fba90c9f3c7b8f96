#include "scheduler/api/openai/tokenize.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/json_fields.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/openai/completion_request.h"
#include "scheduler/api/openai/errors.h"
#include "scheduler/api/shared/tokenizer_calls.h"

namespace reprise::openai {
namespace {

http::Response DescribeTokens(const StatusOr<v1::TokenizeResponse>& result) {
  if (!result.ok()) return ErrorResponse(result.status());
  http::JsonList tokens;
  for (const int32_t id : result->tokens()) tokens.Add(std::to_string(id));
  http::JsonObject answer;
  answer.Add("count", result->tokens_size())
      .Add("max_model_len", result->max_context())
      .Add("tokens", tokens);
  if (!result->template_date().empty()) answer.AddString("template_date", result->template_date());
  return {.body = answer.text()};
}

http::Response DescribeText(const StatusOr<v1::DetokenizeResponse>& result) {
  if (!result.ok()) return ErrorResponse(result.status());
  return {.body = http::JsonObject().AddString("prompt", result->prompt()).text()};
}

}  // namespace

StatusOr<http::Dialect::Answerer> ReadTokenize(Frontend* frontend, const RequestLimits& limits,
                                               std::string_view body) {
  api::Request request;
  v1::GenerateRequest& given = request.generate;
  bool add_special_tokens = false;
  RETURN_IF_ERROR(api::ReadRequestBody(body, limits, [&](api::Members& members) {
    if (Member(members.json(), "messages") != nullptr) {
      ReadChat(members, request);
    } else {
      members.Require({"prompt"});
      given.set_text(members.String("prompt").value_or(""));
    }
    api::ReadModel(members, request);
    add_special_tokens = members.Boolean("add_special_tokens").value_or(given.has_text());
    members.AllowOnly("return_token_strs", "false");
  }));
  return api::Tokenizing(*frontend, std::move(request), add_special_tokens, DescribeTokens);
}

StatusOr<http::Dialect::Answerer> ReadDetokenize(Frontend* frontend, const RequestLimits& limits,
                                                 std::string_view body) {
  v1::DetokenizeRequest request;
  RETURN_IF_ERROR(api::ReadRequestBody(body, limits, [&](api::Members& members) {
    request.set_model(members.String("model").value_or(""));
    request.set_fingerprint(members.String("fingerprint").value_or(""));
    members.Require({"tokens"});
    const std::vector<int32_t> ids = api::ReadTokenIds(members, "tokens");
    request.mutable_tokens()->Assign(ids.begin(), ids.end());
  }));
  return api::Detokenizing(*frontend, std::move(request), DescribeText);
}

}  // namespace reprise::openai
