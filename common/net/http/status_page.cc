#include "common/net/http/status_page.h"

#include <utility>

#include "common/base/log.h"
#include "common/net/descriptors.h"
#include "common/net/http/rebinding.h"

namespace reprise::http {
namespace {

constexpr absl::Duration kStatusStallTimeout = absl::Seconds(10);

Response Say(int status, std::string_view line) {
  return {.status = status,
          .content_type = "text/plain; charset=utf-8",
          .body = std::string(line) + "\n"};
}

Response StatusOf(const net::Vitals& vitals, const RequestHead& request) {
  if (request.method != "GET" && request.method != "HEAD") {
    Response response = Say(405, "only GET and HEAD are served");
    response.headers = {{"Allow", "GET, HEAD"}};
    return response;
  }
  if (request.path == "/metrics") return {.content_type = kMetricsType, .body = vitals.metrics()};
  if (request.path == "/healthz") return vitals.is_alive() ? Say(200, "ok") : Say(503, "stuck");
  if (request.path == "/readyz" || request.path == "/health") {
    return vitals.is_ready() ? Say(200, "ok") : Say(503, "not ready");
  }
  return Say(404, "this port has /metrics, /healthz and /readyz");
}

}  // namespace

StatusOr<std::unique_ptr<Server>> StartStatusPage(const HostPort& address, net::Vitals vitals) {
  const auto serve = [vitals = std::move(vitals), is_local = IsLoopback(address.host)](
                         const std::shared_ptr<Connection>& connection) {
    const RequestHead& request = connection->request();
    connection->Respond(is_local && MayBeRebound(request.host, connection->local_port())
                            ? Say(403, "the Host header names another site")
                            : StatusOf(vitals, request));
  };
  auto server = Server::Start(
      {.name = "status",
       .address = {.host = address.host, .port = address.port},
       .threads = 1,
       .connections = std::make_shared<net::ConnectionTable>(net::ShareOutDescriptors().status)},
      kStatusStallTimeout, {.on_request = serve, .refusal = [](const Status& error) {
                              return Say(400, MessageOf(error));
                            }});
  RETURN_IF_ERROR(WithContext(server.status(), "--metrics-port"));
  LogInfo("offering metrics", {{"metrics_port", (*server)->tcp().port()}});
  return server;
}

}  // namespace reprise::http
