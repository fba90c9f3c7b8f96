// The little of HTTP that the hub needs, over libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace reprise {

// By lower-case name.
using HttpHeaders = std::map<std::string, std::string, std::less<>>;

// Follows redirects, and keeps connections open between calls. For one thread at a time.
//
// What may pass, such as a lost connection, a 429 or a 5xx, is UNAVAILABLE. A 401 or 403 is
// PERMISSION_DENIED, and a 404 NOT_FOUND.
class HttpClient {
 public:
  // Takes bytes that start at `offset` of the resource. An error ends the transfer.
  using Sink = std::function<Status(int64_t offset, std::string_view bytes)>;

  // `token`, unless empty, goes to each URL's own server and not to where that redirects.
  HttpClient(std::string token, int stall_seconds);

  // The headers of the last response, or of the first that has the header `enough`.
  StatusOr<HttpHeaders> Head(const std::string& url, std::string_view enough);

  // Asks for the bytes from `offset` on. The server may send them from 0 all the same.
  Status Get(const std::string& url, int64_t offset, const Sink& sink);

  // How long the server that refused the last call said to wait, by Retry-After or RateLimit. Zero
  // if it did not say.
  absl::Duration asked_wait() const { return asked_wait_; }

 private:
  struct Transfer;

  Status Perform(const std::string& url, Transfer& transfer);

  std::string token_;
  int stall_seconds_;
  absl::Duration asked_wait_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes a segment of a URL's path.
std::string EscapeUrlSegment(std::string_view text);

}  // namespace reprise
