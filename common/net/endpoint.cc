#include "common/net/endpoint.h"

#include <arpa/inet.h>

#include <charconv>

#include "common/base/file.h"

namespace reprise {
namespace {

StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return std::string();
  ASSIGN_OR_RETURN(std::string content, ReadFile(path));
  const size_t begin = content.find("-----BEGIN ");
  if (begin == std::string::npos) return InvalidArgument("{} is not a PEM file", path);
  return content.substr(begin);
}

}  // namespace

StatusOr<HostPort> HostPort::Parse(std::string_view text) {
  Status malformed = InvalidArgument("\"{}\" is not of the form host:port", text);
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return malformed;

  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.find_first_of(bracketed ? "/ " : "/ :") != std::string_view::npos) {
    return malformed;
  }
  int port = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data() + colon + 1, end, port);
  if (error != std::errc() || rest != end || port < 1 || port > UINT16_MAX) return malformed;
  return HostPort{.host = std::string(host), .port = port};
}

std::string HostPort::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool IsLoopback(std::string_view host) {
  const std::string text(host);
  if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  if (in6_addr v6{}; inet_pton(AF_INET6, text.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

StatusOr<TlsPems> TlsPems::Read(const TlsFiles& files) {
  if (files.certificate.empty() != files.key.empty()) {
    return InvalidArgument("TLS needs both a certificate and its key, but has only {}{}",
                           files.certificate, files.key);
  }
  TlsPems pems;
  ASSIGN_OR_RETURN(pems.certificate, ReadPem(files.certificate));
  ASSIGN_OR_RETURN(pems.key, ReadPem(files.key));
  ASSIGN_OR_RETURN(pems.authority, ReadPem(files.authority));
  return pems;
}

}  // namespace reprise
