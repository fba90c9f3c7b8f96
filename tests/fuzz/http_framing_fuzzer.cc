// The input is what a client sends on one connection. The requests found in it, and so where each
// ends, do not depend on how the bytes arrive.
#include <string>

#include "common/net/http/request_parser.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

std::string Describe(http::RequestParser& parser) {
  const http::RequestHead& head = parser.head();
  REPRISE_CHECK(head.content_length == 0 || head.content_length == parser.body().size());
  return fmt::format("{}\n{}\n{}\n{}\n{} {} {}\n{}", head.method, head.path, head.authorization,
                     head.traceparent, head.expects_continue, head.is_http_1_0, head.keep_alive,
                     parser.body());
}

// The whole requests that come before any fault.
std::vector<std::string> ReadRequests(const std::vector<std::string_view>& pieces) {
  std::vector<std::string> requests;
  auto parser = std::make_unique<http::RequestParser>();
  std::string unread;
  for (const std::string_view piece : pieces) {
    unread += piece;
    for (size_t before = 0; before != unread.size();) {
      before = unread.size();
      if (IsRefusal(parser->Consume(unread))) return requests;
      if (!parser->is_done()) continue;
      requests.push_back(Describe(*parser));
      parser = std::make_unique<http::RequestParser>();
    }
  }
  return requests;
}

}  // namespace

void Fuzz(std::string_view input) {
  REPRISE_CHECK(ReadRequests({input}) == ReadRequests(CutIntoPieces(input)));
}

}  // namespace reprise
