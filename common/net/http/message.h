#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace reprise::http {

// As much of a request's line and headers as Reprise looks at.
struct RequestHead {
  std::string method;
  std::string path;  // Without the query, and with percent escapes decoded.
  std::string authorization;
  std::string traceparent;
  std::string request_id;  // X-Request-Id.
  std::string host;
  std::optional<std::string> origin;
  std::string requested_headers;  // Access-Control-Request-Headers.
  // The first header that says the body is compressed or the like, as "Content-Encoding: gzip".
  std::string coding;
  uint64_t content_length = 0;  // 0 if the body is chunked.
  bool expects_continue = false;
  bool is_http_1_0 = false;
  bool keep_alive = false;
};

// No value holds a line break, as none that a client sent can.
using Headers = std::vector<std::pair<std::string, std::string>>;

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  Headers headers;
  std::string body;
};

}  // namespace reprise::http
