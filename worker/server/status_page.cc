#include "worker/server/status_page.h"

#include <civetweb.h>

#include <array>
#include <string>
#include <string_view>

namespace reprise {
namespace {

int Respond(mg_connection* connection, int code, std::string_view body) {
  const std::string response = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      code, mg_get_response_code_text(connection, code), body.size(), body);
  mg_write(connection, response.data(), response.size());
  return code;
}

// Answers every request, so the library's own handlers, for files and scripts, never run.
int HandleRequest(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& metrics = *static_cast<const WorkerMetrics*>(request.user_data);
  const std::string_view path = request.local_uri != nullptr ? request.local_uri : "";
  if (std::string_view(request.request_method) != "GET") return Respond(connection, 405, "");
  if (path == "/metrics") return Respond(connection, 200, metrics.Text());
  if (path == "/healthz") return Respond(connection, 200, "ok\n");
  if (path != "/readyz") return Respond(connection, 404, "");
  return metrics.ready() ? Respond(connection, 200, "ok\n")
                         : Respond(connection, 503, "not ready\n");
}

}  // namespace

StatusOr<std::unique_ptr<StatusPage>> StatusPage::Start(const HostPort& address,
                                                        WorkerMetrics& metrics) {
  // The plus sign asks an IPv6 wildcard to take IPv4 too, as gRPC's does.
  const std::string ports =
      address.host == "::" ? fmt::format("+{}", address.port) : address.ToString();
  std::array<const char*, 7> options = {"listening_ports",    ports.c_str(), "num_threads", "4",
                                        "request_timeout_ms", "2000",        nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = HandleRequest;
  mg_context* server = mg_start(&callbacks, &metrics, options.data());
  if (server == nullptr) {
    return FailedPrecondition("cannot listen on {} for --metrics-port", address.ToString());
  }
  return std::unique_ptr<StatusPage>(new StatusPage(server));
}

StatusPage::~StatusPage() { mg_stop(server_); }

int StatusPage::port() const {
  mg_server_port listening{};
  mg_get_server_ports(server_, 1, &listening);
  return listening.port;
}

}  // namespace reprise
