#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/net/http/message.h"

namespace reprise::http {

// The longest request line and headers together, and the longest line of a chunked body.
inline constexpr size_t kMaxHeadBytes = 32 << 10;

// Reads one HTTP/1 request as it arrives. Hides Boost.Beast, which is slow to compile.
class RequestParser {
 public:
  RequestParser();
  ~RequestParser();

  // Takes what it can use from the front of `input`. It pauses after the head, and never takes a
  // byte of the next request. Bad syntax is INVALID_ARGUMENT.
  Status Consume(std::string& input);

  bool has_head() const;
  bool is_done() const;
  const RequestHead& head() const;
  RequestHead& head();
  std::string& body();  // What has arrived of it.

 private:
  class BeastParser;

  std::unique_ptr<BeastParser> parser_;
};

// "Not Found" for 404.
std::string_view ReasonPhrase(int status);

}  // namespace reprise::http
