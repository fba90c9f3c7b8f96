#include "common/net/http/rebinding.h"

#include <arpa/inet.h>

#include <string>

#include "absl/strings/ascii.h"
#include "common/net/endpoint.h"

namespace reprise::http {

bool MayBeRebound(std::string_view host_header, int port) {
  const std::string header = absl::AsciiStrToLower(std::string(host_header));
  const HostPort named = HostPort::Parse(header).value_or(HostPort{.host = header, .port = 80});
  if (named.port != port) return false;
  const std::string& name = named.host;
  in_addr ignored{};
  const bool is_address =
      name.find(':') != std::string::npos || inet_pton(AF_INET, name.c_str(), &ignored) == 1;
  // Docker reaches its host under .internal.
  const bool is_private = name.find('.') == std::string::npos || name == "localhost." ||
                          name.ends_with(".localhost") || name.ends_with(".internal");
  return !is_address && !is_private;
}

}  // namespace reprise::http
