#include "scheduler/http/routes.h"

#include <algorithm>
#include <functional>
#include <sstream>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/sha256.h"
#include "common/net/http/status_page.h"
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

Response CodingRefusal(const RequestHead& request) {
  Response response = ErrorResponse(415, "unsupported_encoding",
                                    fmt::format("{} is not supported: send the body as it is",
                                                request.coding.substr(0, kLongestQuotation)));
  response.headers.emplace_back("Accept-Encoding", "identity");
  return response;
}

// A hint of any length is only ever compared, and is held for as long as its request waits.
void Condense(std::string& routing_hint) {
  if (!routing_hint.empty()) ToHex(Sha256().Add(routing_hint).Finish()).swap(routing_hint);
}

// Leaves out every series with the label `tenant`. Within a value, the quote would be escaped.
std::string WithoutTenants(const std::string& metrics) {
  std::istringstream lines(metrics);
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("tenant=\"") == std::string::npos) kept += line + '\n';
  }
  return kept;
}

}  // namespace

Routes::Routes(const Ports& ports)
    : ports_(ports),
      frontend_(ports.frontend),
      limits_(ports.options.limits),
      origins_(ports.options),
      started_unix_seconds_(absl::ToUnixSeconds(absl::Now())) {}

void Routes::Serve(const std::shared_ptr<Connection>& connection) const {
  const RequestHead& request = connection->request();
  connection->SetCommonHeaders(origins_.HeadersFor(request));
  if (const Status allowed = origins_.Check(request, connection->local_port()); !allowed.ok()) {
    return connection->Respond(ErrorResponse(allowed));
  }
  if (const auto preflight = OriginPolicy::AnswerPreflight(request)) {
    return connection->Respond(*preflight);
  }
  const std::string& path = request.path;
  if (path == "/v1/chat/completions" || path == "/v1/completions") {
    if (request.method != "POST") return connection->Respond(WrongMethod(request, "POST"));
    Complete(path == "/v1/completions" ? Endpoint::kCompletions : Endpoint::kChat, connection);
  } else if (path == "/healthz" || path == "/readyz" || path == "/metrics" ||
             path == "/v1/models" || path.starts_with(kModelPrefix)) {
    const bool only_reads = request.method == "GET" || request.method == "HEAD";
    connection->Respond(only_reads ? Get(*connection) : WrongMethod(request, "GET, HEAD"));
  } else {
    connection->Respond(
        ErrorResponse(404, "unknown_url",
                      fmt::format("there is nothing at {}", path.substr(0, kLongestQuotation))));
  }
}

Response Routes::Get(Connection& connection) const {
  const RequestHead& request = connection.request();
  // Probes and scrapers hold no tenant's key.
  if (request.path == "/healthz") {
    if (frontend_.alive()) return PlainText("ok\n");
    return ErrorResponse(Unavailable("this scheduler is stuck"));
  }
  if (request.path == "/readyz") {
    if (frontend_.ready()) return PlainText("ok\n");
    return ErrorResponse(
        Unavailable("no worker can serve, or this scheduler is draining or stuck"));
  }
  if (request.path == "/metrics") return Metrics(request);
  const StatusOr<Caller> caller =
      frontend_.Authenticate(request.authorization, request.traceparent);
  if (!caller.ok()) return ErrorResponse(caller.status());
  if (const auto share = ports_.Admit(*caller, connection); !share.ok()) {
    return ErrorResponse(share.status());
  }
  return DescribeModels(request.path.starts_with(kModelPrefix)
                            ? std::string_view(request.path).substr(kModelPrefix.size())
                            : "");
}

Response Routes::Metrics(const RequestHead& request) const {
  std::string text = frontend_.MetricsText();
  bool is_admin = ports_.options.tenants_file.empty();
  // A scraper that sends no key is not counted as a caller who lacks one.
  if (!is_admin && !request.authorization.empty()) {
    const StatusOr<Caller> caller = frontend_.Authenticate(request.authorization, "");
    is_admin = caller.ok() && caller->tenant->admin;
  }
  return {.content_type = kMetricsType, .body = is_admin ? std::move(text) : WithoutTenants(text)};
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
  // These checks come before the body, so that a refused request costs no memory.
  const RequestHead& head = connection->request();
  const StatusOr<Caller> caller = frontend_.Authenticate(head.authorization, head.traceparent);
  Status status = caller.status();
  status.Update(CheckBodySize(head.content_length, limits_.max_request_bytes));
  if (!status.ok()) return connection->Respond(ErrorResponse(status));
  if (!head.coding.empty()) return connection->Respond(CodingRefusal(head));
  const auto admitted = ports_.Admit(*caller, *connection);
  if (!admitted.ok()) return connection->Respond(ErrorResponse(admitted.status()));

  const std::shared_ptr<BufferBudget::Share>& share = *admitted;
  connection->OnRespond(std::bind_front(&BufferBudget::Share::ForceSize, share));
  const auto admit = [share, limit = limits_.max_request_bytes](size_t bytes) {
    RETURN_IF_ERROR(CheckBodySize(bytes, limit));
    return share->Resize(bytes);
  };
  // Runs on a thread of the request path, which may outlive these routes.
  const auto parse = [&frontend = frontend_, limits = limits_, endpoint, connection, share](
                         const Caller& sender, const std::string& body) {
    StatusOr<CompletionRequest> read = ReadCompletionRequest(endpoint, body, limits);
    if (read.ok()) Condense(read->routing_hint);
    connection->Post([&frontend, connection, sender, share, request = std::move(read)]() mutable {
      share->ForceSize(0);  // From here on the request path counts it.
      if (!request.ok()) return connection->Respond(ErrorResponse(request.status()));
      StartCompletion(frontend, connection, sender, *std::move(request));
    });
  };
  connection->ReadBody(admit, [this, parse, connection, opener = *caller](std::string body) {
    const StatusOr<Caller> sender = frontend_.Confirm(opener);
    if (!sender.ok()) return connection->Respond(ErrorResponse(sender.status()));
    const size_t bytes = body.size();
    frontend_.Offload(*sender, bytes,
                      [parse, sender, body = std::move(body)] { parse(*sender, body); });
  });
}

}  // namespace reprise::http
