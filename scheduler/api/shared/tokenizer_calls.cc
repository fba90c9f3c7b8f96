#include "scheduler/api/shared/tokenizer_calls.h"

#include <memory>
#include <utility>

namespace reprise::api {
namespace {

template <typename Asked, typename Result>
http::Dialect::Answerer Asking(Frontend& frontend,
                               void (Frontend::*ask)(const Caller&, Asked,
                                                     Frontend::Callback<Result>),
                               Asked asked, Spellings spellings, Describe<Result> describe) {
  const size_t bytes = BytesOf(spellings);
  auto respond = [spellings = std::move(spellings), describe = std::move(describe)](
                     const std::shared_ptr<http::Connection>& connection, StatusOr<Result> result) {
    if (!result.ok()) result = Reword(result.status(), spellings);
    connection->Post([connection, response = describe(result)] { connection->Respond(response); });
  };
  return {
      .answer =
          [&frontend, ask, asked = std::move(asked), respond = std::move(respond)](
              const std::shared_ptr<http::Connection>& connection, const Caller& caller) mutable {
            (frontend.*ask)(caller, std::move(asked),
                            std::bind_front(std::move(respond), connection));
          },
      .held_bytes = bytes};
}

}  // namespace

http::Dialect::Answerer Tokenizing(Frontend& frontend, Request request, bool add_special_tokens,
                                   Describe<v1::TokenizeResponse> describe) {
  v1::GenerateRequest& given = request.generate;
  v1::TokenizeRequest asked;
  asked.set_model(given.model());
  asked.set_fingerprint(given.fingerprint());
  asked.set_template_date(given.template_date());
  if (given.has_chat()) {
    *asked.mutable_chat() = std::move(*given.mutable_chat());
  } else {
    asked.set_text(std::move(*given.mutable_text()));
  }
  asked.set_add_special_tokens(add_special_tokens);
  return Asking(frontend, &Frontend::Tokenize, std::move(asked), std::move(request.spellings),
                std::move(describe));
}

http::Dialect::Answerer Detokenizing(Frontend& frontend, v1::DetokenizeRequest request,
                                     Describe<v1::DetokenizeResponse> describe) {
  return Asking(frontend, &Frontend::Detokenize, std::move(request), {}, std::move(describe));
}

}  // namespace reprise::api
