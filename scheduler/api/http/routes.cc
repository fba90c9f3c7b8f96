#include "scheduler/api/http/routes.h"

#include <functional>
#include <string>
#include <utility>

#include "common/base/fault.h"
#include "common/net/http/status_page.h"
#include "scheduler/api/http/refusal.h"

namespace reprise::http {
namespace {

bool IsProbe(std::string_view path) {
  return path == "/healthz" || path == "/readyz" || path == "/health" || path == "/metrics";
}

Response WrongMethod(const Dialect& dialect, const RequestHead& request, std::string allowed) {
  Response response = dialect.refusal(
      WithReason(Unimplemented("{} takes {}", request.path.substr(0, kLongestQuotation), allowed),
                 Reason::kWrongMethod));
  response.headers.emplace_back("Allow", std::move(allowed));
  return response;
}

Status CheckBodySize(uint64_t bytes, uint64_t limit) {
  if (bytes <= limit) return OkStatus();
  return ResourceExhausted("the body has {} bytes or more, and the limit is {}", bytes, limit);
}

Status CheckCoding(const RequestHead& request) {
  if (request.coding.empty()) return OkStatus();
  return WithReason(Unimplemented("{} is not supported: send the body as it is",
                                  request.coding.substr(0, kLongestQuotation)),
                    Reason::kUnsupportedEncoding);
}

// A request whose body has come. It has copies of the dialect's functions, since the threads that
// read bodies may outlive the routes.
struct Upload {
  void Read(const std::string& body) const {
    connection->Post([upload = *this, answerer = read(body)] {
      // From here on the request path counts the rest.
      upload.share->ForceSize(answerer.ok() ? answerer->held_bytes : 0);
      if (!answerer.ok()) return upload.connection->Respond(upload.refusal(answerer.status()));
      answerer->answer(upload.connection, upload.caller);
    });
  }

  std::shared_ptr<Connection> connection;
  Caller caller;
  std::shared_ptr<BufferBudget::Share> share;
  decltype(Dialect::Action::read) read;
  decltype(Dialect::refusal) refusal;
};

}  // namespace

Routes::Routes(Options options, const Gate& gate, const Monitor& monitor,
               std::vector<Dialect> dialects)
    : options_(std::move(options)), gate_(gate), monitor_(monitor), dialects_(std::move(dialects)) {
  REPRISE_CHECK(!dialects_.empty());
}

Routes::Match Routes::Find(const std::string& path) const {
  for (const Dialect& dialect : dialects_) {
    for (const Dialect::Action& action : dialect.actions) {
      if (path == action.path) return {.dialect = &dialect, .action = &action};
    }
    for (const Dialect::Resource& resource : dialect.resources) {
      if (resource.path.ends_with('/') ? path.starts_with(resource.path) : path == resource.path) {
        return {.dialect = &dialect, .resource = &resource};
      }
    }
  }
  return {.dialect = &dialects_.front()};
}

void Routes::Serve(const std::shared_ptr<Connection>& connection) const {
  const RequestHead& request = connection->request();
  const Match match = Find(request.path);
  const Dialect& dialect = *match.dialect;
  const auto refuse = [&](const Status& error) { connection->Respond(dialect.refusal(error)); };

  connection->SetCommonHeaders(options_.origins.HeadersFor(request));
  if (const Status allowed = options_.origins.Check(request, connection->local_port());
      !allowed.ok()) {
    return refuse(allowed);
  }
  if (const auto preflight = OriginPolicy::AnswerPreflight(request)) {
    return connection->Respond(*preflight);
  }
  if (match.action != nullptr) {
    if (request.method != "POST") return connection->Respond(WrongMethod(dialect, request, "POST"));
    if (const Status begun = Post(match, connection); !begun.ok()) refuse(begun);
    return;
  }
  if (match.resource == nullptr && !IsProbe(request.path)) {
    return refuse(
        WithReason(NotFound("there is nothing at {}", request.path.substr(0, kLongestQuotation)),
                   Reason::kUnknownPath));
  }
  if (request.method != "GET" && request.method != "HEAD") {
    return connection->Respond(WrongMethod(dialect, request, "GET, HEAD"));
  }
  const StatusOr<Response> response =
      match.resource != nullptr ? Get(*match.resource, *connection) : Probe(request);
  response.ok() ? connection->Respond(*response) : refuse(response.status());
}

// Probes and scrapers hold no tenant's key.
StatusOr<Response> Routes::Probe(const RequestHead& request) const {
  if (request.path == "/metrics") return MetricsPage(request);
  if (request.path == "/healthz" && !monitor_.alive()) {
    return Unavailable("this scheduler is stuck");
  }
  if ((request.path == "/readyz" || request.path == "/health") && !monitor_.ready()) {
    return Unavailable("no worker can serve, or this scheduler is draining or stuck");
  }
  return Response{.content_type = "text/plain; charset=utf-8", .body = "ok\n"};
}

Response Routes::MetricsPage(const RequestHead& request) const {
  bool is_admin = !options_.needs_keys;
  // A scraper that sends no key is not counted as a caller who lacks one.
  if (!is_admin && !request.authorization.empty()) {
    const StatusOr<Caller> caller =
        gate_.Authenticate(request.authorization, "", request.request_id);
    is_admin = caller.ok() && caller->tenant->admin;
  }
  return {.content_type = kMetricsType, .body = monitor_.MetricsText(/*names_tenants=*/is_admin)};
}

StatusOr<Response> Routes::Get(const Dialect::Resource& resource, Connection& connection) const {
  const RequestHead& request = connection.request();
  ASSIGN_OR_RETURN(
      const Caller caller,
      gate_.Authenticate(request.authorization, request.traceparent, request.request_id));
  RETURN_IF_ERROR(gate_.Admit(caller, connection).status());
  return resource.get(caller, std::string_view(request.path).substr(resource.path.size()));
}

Status Routes::Post(const Match& match, const std::shared_ptr<Connection>& connection) const {
  const RequestHead& head = connection->request();
  ASSIGN_OR_RETURN(const Caller opener,
                   gate_.Authenticate(head.authorization, head.traceparent, head.request_id));
  connection->SetLateHeaders(
      [&gate = gate_, tenant = opener.tenant] { return gate.RateHeaders(*tenant); });
  Status begun = Receive(match, connection, opener);
  if (!begun.ok()) gate_.NoteRefusal(opener, begun);
  return begun;
}

Status Routes::Receive(const Match& match, const std::shared_ptr<Connection>& connection,
                       const Caller& opener) const {
  const RequestHead& head = connection->request();
  RETURN_IF_ERROR(CheckBodySize(head.content_length, options_.max_body_bytes));
  RETURN_IF_ERROR(CheckCoding(head));
  ASSIGN_OR_RETURN(const auto share, gate_.Admit(opener, *connection));

  connection->OnRespond(std::bind_front(&BufferBudget::Share::ForceSize, share));
  const auto admit = [share, limit = options_.max_body_bytes](size_t bytes) {
    RETURN_IF_ERROR(CheckBodySize(bytes, limit));
    return share->Resize(bytes);
  };
  connection->ReadBody(admit, [this, match, connection, opener, share](StatusOr<std::string> body) {
    const auto refusal = [&gate = gate_, opener,
                          word = match.dialect->refusal](const Status& error) {
      gate.NoteRefusal(opener, error);
      return word(error);
    };
    if (!body.ok()) return connection->Respond(refusal(body.status()));
    const StatusOr<Caller> caller = gate_.Confirm(opener);
    if (!caller.ok()) return connection->Respond(refusal(caller.status()));
    const size_t bytes = body->size();
    gate_.Offload(*caller, bytes,
                  [upload = Upload{connection, *caller, share, match.action->read, refusal},
                   body = *std::move(body)] { upload.Read(body); });
  });
  return OkStatus();
}

}  // namespace reprise::http
