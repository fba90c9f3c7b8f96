#include "scheduler/api/openai/models.h"

#include <algorithm>
#include <string>

#include "scheduler/api/http/json_text.h"
#include "scheduler/api/http/refusal.h"
#include "scheduler/api/openai/errors.h"

namespace reprise::openai {

http::Response DescribeModels(const v1::ListModelsResponse& served, std::string_view only_name,
                              int64_t created_unix_seconds) {
  http::JsonList models;
  // The entries of one name are neighbours, one for each fingerprint.
  for (auto entry = served.models().begin(); entry != served.models().end();) {
    const std::string& name = entry->name();
    const std::string& parent = entry->adapter_of();
    int max_context = 0;
    http::JsonList fingerprints;
    for (; entry != served.models().end() && entry->name() == name; ++entry) {
      max_context = std::max(max_context, entry->max_context());
      fingerprints.Add(http::Quote(entry->fingerprint()));
    }
    http::JsonObject model;
    model.AddString("id", name)
        .AddString("object", "model")
        .Add("created", created_unix_seconds)
        .AddString("owned_by", "reprise")
        .AddString("root", name)
        .Add("max_model_len", max_context)
        .Add("reprise",
             http::JsonObject().Add("max_context", max_context).Add("fingerprints", fingerprints));
    if (!parent.empty()) model.AddString("parent", parent);
    if (name == only_name) return {.body = model.text()};
    models.Add(model.text());
  }
  if (!only_name.empty()) {
    return ErrorResponse(
        NotFound("there is no model '{}'", only_name.substr(0, http::kLongestQuotation)));
  }
  return {.body = http::JsonObject().AddString("object", "list").Add("data", models).text()};
}

}  // namespace reprise::openai
