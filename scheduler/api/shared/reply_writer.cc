#include "scheduler/api/shared/reply_writer.h"

namespace reprise::api {

http::JsonObject Extension(const v1::Start& start) {
  http::JsonObject inputs;
  inputs.Add("seed", start.seed());
  if (!start.template_date().empty()) inputs.AddString("template_date", start.template_date());
  return inputs;
}

http::JsonObject Extension(const v1::Start& start, const v1::Finish& finish,
                           const http::JsonList& token_ids) {
  http::JsonObject whole = Extension(start);
  whole.AddString("digest", finish.digest())
      .AddString("worker", finish.worker())
      .Add("token_ids", token_ids);
  if (!finish.prompt_digest().empty()) whole.AddString("prompt_digest", finish.prompt_digest());
  if (!finish.receipt().empty()) whole.Add("receipt", finish.receipt());
  return whole;
}

}  // namespace reprise::api
