#include "common/net/http/request_parser.h"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <limits>
#include <string_view>

namespace reprise::http {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using BeastText = beast::string_view;

std::string PathOf(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    uint8_t byte = 0;
    const char* const digits = target.data() + i + 1;
    const bool is_escape = target[i] == '%' && i + 2 < target.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += is_escape ? static_cast<char>(byte) : target[i];
    if (is_escape) i += 2;
  }
  return path;
}

}  // namespace

// Beast's own request_parser would keep every header, and allocate all of a declared length
// before any of it has come.
class RequestParser::BeastParser final : public beast::http::basic_parser</*isRequest=*/true> {
 public:
  BeastParser() {
    header_limit(kMaxHeadBytes);
    body_limit(std::numeric_limits<uint64_t>::max());
  }

  RequestHead head;
  std::string body;

 private:
  void on_request_impl(beast::http::verb, BeastText method, BeastText target, int version,
                       error_code&) override {
    head.method = method;
    head.path = PathOf(target);
    head.is_http_1_0 = version == 10;
  }

  void on_field_impl(beast::http::field field, BeastText name, BeastText value,
                     error_code&) override {
    using Field = beast::http::field;
    if (is_header_done()) return;  // A trailer, which comes after the head has been acted on.
    if (field == Field::authorization) head.authorization = value;
    if (beast::iequals(name, "x-api-key") && head.authorization.empty()) {
      head.authorization = "Bearer " + std::string(value);
    }
    if (beast::iequals(name, "traceparent")) head.traceparent = value;
    if (field == Field::host) head.host = value;
    if (beast::iequals(name, "x-request-id")) head.request_id = value;
    if (field == Field::origin) head.origin.emplace(value);
    if (field == Field::access_control_request_headers) head.requested_headers = value;
    if (field == Field::expect) head.expects_continue = beast::iequals(value, "100-continue");
    const bool is_coded =
        (field == Field::content_encoding && !beast::iequals(value, "identity")) ||
        (field == Field::transfer_encoding && !beast::iequals(value, "chunked"));
    if (is_coded && !value.empty() && head.coding.empty()) {
      head.coding = std::string(beast::http::to_string(field)) + ": " + std::string(value);
    }
  }

  size_t on_body_impl(BeastText bytes, error_code&) override {
    body += bytes;
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t, BeastText bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int, BeastText, int, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, BeastText, error_code&) override {}
  void on_finish_impl(error_code&) override {}
};

RequestParser::RequestParser() : parser_(std::make_unique<BeastParser>()) {}
RequestParser::~RequestParser() = default;

Status RequestParser::Consume(std::string& input) {
  const bool had_head = has_head();
  size_t used = 0;
  error_code error;
  while (used < input.size() && !error && !is_done() && has_head() == had_head) {
    used += parser_->put(boost::asio::buffer(input) + used, error);
  }
  input.erase(0, used);
  if (error == beast::http::error::header_limit ||
      (error == beast::http::error::need_more && input.size() > kMaxHeadBytes)) {
    return InvalidArgument("the HTTP headers are over the limit of {} bytes", kMaxHeadBytes);
  }
  if (error && error != beast::http::error::need_more) {
    return InvalidArgument("not valid HTTP: {}", error.message());
  }
  if (has_head() && !had_head) {
    parser_->head.content_length = parser_->content_length().value_or(0);
    parser_->head.keep_alive = parser_->keep_alive() && !parser_->head.is_http_1_0;
  }
  return OkStatus();
}

bool RequestParser::has_head() const { return parser_->is_header_done(); }
bool RequestParser::is_done() const { return parser_->is_done(); }
const RequestHead& RequestParser::head() const { return parser_->head; }
RequestHead& RequestParser::head() { return parser_->head; }
std::string& RequestParser::body() { return parser_->body; }

std::string_view ReasonPhrase(int status) {
  return beast::http::obsolete_reason(static_cast<beast::http::status>(status));
}

}  // namespace reprise::http
