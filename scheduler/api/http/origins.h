#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/net/http/message.h"
#include "scheduler/config/options.h"

namespace reprise::http {

// Which web pages may call the API. A page can make its visitor's browser send requests to any
// address that the browser reaches, so where callers need no key, being on loopback is no proof.
class OriginPolicy {
 public:
  OriginPolicy(const AccessOptions& access, const ListenOptions& listen);

  // PERMISSION_DENIED for a request, to `port`, that must not be served.
  Status Check(const RequestHead& request, int port) const;

  // What lets the page that sent `request` read the answer, if it may.
  Headers HeadersFor(const RequestHead& request) const;

  // The answer to a browser that asks what it may send, if that is what `request` is.
  static std::optional<Response> AnswerPreflight(const RequestHead& request);

 private:
  bool Allows(const std::string& origin) const;

  const std::vector<std::string> origins_;  // In lower case.
  const bool needs_keys_;
  const bool checks_hosts_;
};

}  // namespace reprise::http
