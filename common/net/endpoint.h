// Addresses and credentials as plain data.
#pragma once

#include <string>
#include <string_view>

#include "common/base/status.h"

namespace reprise {

struct HostPort {
  std::string host;  // A name or an IP address, without brackets.
  int port = 0;

  // Reads "name:80", "127.0.0.1:80" or "[::1]:80". The port is from 1 to 65535.
  static StatusOr<HostPort> Parse(std::string_view text);
  std::string ToString() const;
};

// Whether only this machine can reach a server that listens on `host`.
bool IsLoopback(std::string_view host);

// Paths of PEM files. With none set, connections are in plain text.
struct TlsFiles {
  std::string certificate;  // Our own chain. A client shows it to servers that ask.
  std::string key;
  // Who may sign the peer's certificate. A server with this set requires one of every client.
  std::string authority;

  bool enabled() const { return !certificate.empty() || !key.empty() || !authority.empty(); }
};

// The content of those files.
struct TlsPems {
  std::string certificate;
  std::string key;
  std::string authority;

  // Fails, naming the file, if one is unreadable or not PEM, or if a certificate and its key do not
  // come together.
  static StatusOr<TlsPems> Read(const TlsFiles& files);
};

}  // namespace reprise
