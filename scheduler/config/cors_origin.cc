#include "scheduler/config/cors_origin.h"

#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"

namespace reprise {

StatusOr<std::string> ReadCorsOrigin(const std::string& typed) {
  std::string origin = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
  if (origin == "*") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  constexpr std::string_view kHostCharacters = "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]";
  const size_t scheme_end = origin.find("://");
  const size_t host = scheme_end + 3;
  if (scheme_end == 0 || scheme_end == std::string::npos || host == origin.size() ||
      origin.size() > kLongestCorsOrigin ||
      origin.find_first_not_of(kHostCharacters, host) != std::string::npos) {
    return InvalidArgument(
        "--cors-origins has \"{}\", which is neither * nor of the form https://example.com:8443",
        typed);
  }
  for (const auto& [scheme, port] : {std::pair("http:", ":80"), std::pair("https:", ":443")}) {
    if (origin.starts_with(scheme) && origin.ends_with(port)) origin.erase(origin.rfind(':'));
  }
  return origin;
}

}  // namespace reprise
