#include "scheduler/api/http/origins.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/net/http/rebinding.h"
#include "scheduler/api/http/refusal.h"
#include "scheduler/config/cors_origin.h"

namespace reprise::http {
namespace {

std::vector<std::string> AsBrowsersSendThem(std::vector<std::string> origins) {
  for (std::string& origin : origins) origin = ReadCorsOrigin(origin).value();
  return origins;
}

}  // namespace

OriginPolicy::OriginPolicy(const AccessOptions& access, const ListenOptions& listen)
    : origins_(AsBrowsersSendThem(access.cors_origins)),
      needs_keys_(!access.tenants_file.empty()),
      // Under TLS, a browser refuses a certificate that does not bear the page's name.
      checks_hosts_(!needs_keys_ && IsLoopback(listen.host) && !listen.tls.enabled() &&
                    !access.allow_unauthenticated) {}

bool OriginPolicy::Allows(const std::string& origin) const {
  const std::string lower = absl::AsciiStrToLower(origin);
  return std::ranges::any_of(origins_, [&](const auto& one) { return one == "*" || one == lower; });
}

Status OriginPolicy::Check(const RequestHead& request, int port) const {
  if (request.origin) {
    if (Allows(*request.origin) || (needs_keys_ && request.method != "OPTIONS")) return OkStatus();
    return PermissionDenied("the Origin header is {}, which --cors-origins does not list",
                            request.origin->substr(0, kLongestQuotation));
  }
  if (!checks_hosts_ || !MayBeRebound(request.host, port) || Allows("http://" + request.host)) {
    return OkStatus();
  }
  return PermissionDenied(
      "the Host header is {0}, which may be another site's name; if it is this service's, add "
      "http://{0} to --cors-origins",
      request.host.substr(0, kLongestQuotation));
}

Headers OriginPolicy::HeadersFor(const RequestHead& request) const {
  if (origins_.empty()) return {};
  if (!request.origin || !Allows(*request.origin)) return {{"Vary", "Origin"}};
  return {{"Vary", "Origin"},
          {"Access-Control-Allow-Origin", request.origin->substr(0, kLongestCorsOrigin)},
          {"Access-Control-Expose-Headers", "*"}};
}

std::optional<Response> OriginPolicy::AnswerPreflight(const RequestHead& request) {
  if (request.method != "OPTIONS" || !request.origin) return std::nullopt;
  // SDKs send headers of their own, and a wildcard would not cover Authorization.
  return Response{.content_type = "text/plain",
                  .headers = {{"Access-Control-Allow-Methods", "GET, HEAD, POST"},
                              {"Access-Control-Allow-Headers", request.requested_headers},
                              {"Access-Control-Allow-Private-Network", "true"},
                              {"Access-Control-Max-Age", "600"}}};
}

}  // namespace reprise::http
