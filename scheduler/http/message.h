#pragma once

#include <cstdint>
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
  uint64_t content_length = 0;  // 0 if the body is chunked.
  bool expects_continue = false;
  bool is_http_1_0 = false;
  bool keep_alive = false;
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;  // Never text from a client.
  std::string body;
};

}  // namespace reprise::http
