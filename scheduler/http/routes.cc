#include "scheduler/http/routes.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "scheduler/http/completion_call.h"
#include "scheduler/http/errors.h"
#include "scheduler/http/json_text.h"

namespace reprise::http {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr size_t kLongestQuotation = 200;

Response PlainText(std::string body) {
  return {.content_type = "text/plain; charset=utf-8", .body = std::move(body)};
}

Response WrongMethod(const RequestHead& request, std::string allowed) {
  Response response =
      ErrorResponse(405, "method_not_allowed",
                    fmt::format("{} takes {}", request.path.substr(0, kLongestQuotation), allowed));
  response.headers.emplace_back("Allow", std::move(allowed));
  return response;
}

Status CheckBodySize(uint64_t bytes, uint64_t limit) {
  if (bytes <= limit) return OkStatus();
  return ResourceExhausted("the body has {} bytes or more, and the limit is {}", bytes, limit);
}

}  // namespace

Routes::Routes(Frontend& frontend, const SchedulerOptions& options)
    : frontend_(frontend),
      limits_(options.limits),
      uploads_(std::make_shared<UploadBudget>(std::max<size_t>(
          static_cast<size_t>(options.max_queued_mb) << 20, limits_.max_request_bytes))),
      started_unix_seconds_(absl::ToUnixSeconds(absl::Now())) {}

void Routes::Serve(const std::shared_ptr<Connection>& connection) const {
  const RequestHead& request = connection->request();
  const std::string& path = request.path;
  if (path == "/v1/chat/completions" || path == "/v1/completions") {
    if (request.method != "POST") return connection->Respond(WrongMethod(request, "POST"));
    Complete(path == "/v1/completions" ? Endpoint::kCompletions : Endpoint::kChat, connection);
  } else if (path == "/healthz" || path == "/readyz" || path == "/metrics" ||
             path == "/v1/models" || path.starts_with(kModelPrefix)) {
    const bool only_reads = request.method == "GET" || request.method == "HEAD";
    connection->Respond(only_reads ? Get(request) : WrongMethod(request, "GET, HEAD"));
  } else {
    connection->Respond(
        ErrorResponse(404, "unknown_url",
                      fmt::format("there is nothing at {}", path.substr(0, kLongestQuotation))));
  }
}

Response Routes::Get(const RequestHead& request) const {
  // Probes and scrapers hold no tenant's key.
  if (request.path == "/healthz") return PlainText("ok\n");
  if (request.path == "/readyz") {
    if (frontend_.ready()) return PlainText("ok\n");
    return ErrorResponse(Unavailable("no worker can serve, or this scheduler is draining"));
  }
  if (request.path == "/metrics") {
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
            .body = frontend_.MetricsText()};
  }
  const StatusOr<Caller> caller =
      frontend_.Authenticate(request.authorization, request.traceparent);
  if (!caller.ok()) return ErrorResponse(caller.status());
  return DescribeModels(request.path.starts_with(kModelPrefix)
                            ? std::string_view(request.path).substr(kModelPrefix.size())
                            : "");
}

// Lists every model if `only_name` is empty.
Response Routes::DescribeModels(std::string_view only_name) const {
  const v1::ListModelsResponse served = frontend_.ListModels();
  JsonList models;
  // The entries of one name are neighbours, one for each fingerprint.
  for (auto entry = served.models().begin(); entry != served.models().end();) {
    const std::string& name = entry->name();
    int max_context = 0;
    JsonList fingerprints;
    for (; entry != served.models().end() && entry->name() == name; ++entry) {
      max_context = std::max(max_context, entry->max_context());
      fingerprints.Add(Quote(entry->fingerprint()));
    }
    JsonObject model;
    model.AddString("id", name)
        .AddString("object", "model")
        .Add("created", started_unix_seconds_)
        .AddString("owned_by", "reprise")
        .Add("reprise",
             JsonObject().Add("max_context", max_context).Add("fingerprints", fingerprints));
    if (name == only_name) return {.body = model.text()};
    models.Add(model.text());
  }
  if (!only_name.empty()) {
    return ErrorResponse(
        NotFound("there is no model '{}'", only_name.substr(0, kLongestQuotation)));
  }
  return {.body = JsonObject().AddString("object", "list").Add("data", models).text()};
}

void Routes::Complete(Endpoint endpoint, const std::shared_ptr<Connection>& connection) const {
  // Both checks come before the body, so that a refused request costs no memory.
  const RequestHead& head = connection->request();
  const StatusOr<Caller> caller = frontend_.Authenticate(head.authorization, head.traceparent);
  Status status = caller.status();
  status.Update(CheckBodySize(head.content_length, limits_.max_request_bytes));
  if (!status.ok()) return connection->Respond(ErrorResponse(status));

  const auto share = std::make_shared<UploadBudget::Share>(uploads_, caller->tenant->name);
  const auto admit = [share, limit = limits_.max_request_bytes](size_t bytes) {
    RETURN_IF_ERROR(CheckBodySize(bytes, limit));
    return share->GrowTo(bytes);
  };
  // Runs on a thread of the request path, which may outlive these routes.
  const auto parse = [&frontend = frontend_, limits = limits_, endpoint, connection,
                      caller = *caller, share](const std::string& body) {
    connection->Post([&frontend, connection, caller,
                      request = ReadCompletionRequest(endpoint, body, limits)]() mutable {
      if (!request.ok()) return connection->Respond(ErrorResponse(request.status()));
      StartCompletion(frontend, connection, caller, *std::move(request));
    });
  };
  connection->ReadBody(admit, [this, parse, caller = *caller](std::string body) {
    const size_t bytes = body.size();
    frontend_.Offload(caller, bytes, [parse, body = std::move(body)] { parse(body); });
  });
}

}  // namespace reprise::http
