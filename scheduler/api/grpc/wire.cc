#include "scheduler/api/grpc/wire.h"

#include <arpa/inet.h>
#include <google/protobuf/message_lite.h>

#include <charconv>
#include <cstdint>
#include <cstring>

#include "scheduler/tenants/retry_delay.h"

namespace reprise::rpc {

std::string Frame(const google::protobuf::MessageLite& message) {
  std::string framed(kPrefixBytes, '\0');
  message.AppendToString(&framed);
  const uint32_t size = htonl(framed.size() - kPrefixBytes);
  std::memcpy(&framed[1], &size, sizeof size);
  return framed;
}

StatusOr<size_t> ReadPrefix(std::string_view prefix) {
  if (prefix[0] != 0) return Unimplemented("the message is compressed: send it as it is");
  uint32_t size = 0;
  std::memcpy(&size, &prefix[1], sizeof size);
  return ntohl(size);
}

StatusOr<absl::Duration> ReadTimeout(std::string_view text) {
  if (text.empty()) return absl::InfiniteDuration();
  constexpr std::pair<char, absl::Duration> kUnits[] = {
      {'H', absl::Hours(1)},        {'M', absl::Minutes(1)},      {'S', absl::Seconds(1)},
      {'m', absl::Milliseconds(1)}, {'u', absl::Microseconds(1)}, {'n', absl::Nanoseconds(1)}};
  int64_t count = -1;
  const bool has_count = std::from_chars(&text.front(), &text.back(), count).ptr == &text.back();
  for (const auto& [letter, unit] : kUnits) {
    if (has_count && count >= 0 && text.back() == letter) return count * unit;
  }
  return InvalidArgument("grpc-timeout is not a number and one of the units H, M, S, m, u and n");
}

Metadata TrailersOf(const Status& status) {
  // The codes have the same numbers.
  Metadata trailers = {{"grpc-status", std::to_string(static_cast<int>(status.code()))}};
  if (status.ok()) return trailers;
  // Clients refuse trailers above 8 KiB, and escaping can triple a message.
  constexpr size_t kMaxMessageBytes = 2000;
  std::string message;
  for (const char byte : MessageOf(status).substr(0, kMaxMessageBytes)) {
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '%';
    message += is_plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  // HTTP/2 lets no value end in a space.
  if (message.ends_with(' ')) message.replace(message.size() - 1, 1, "%20");
  trailers.emplace_back("grpc-message", std::move(message));
  if (const std::optional<absl::Duration> delay = RetryDelayOf(status)) {
    trailers.emplace_back("grpc-retry-pushback-ms",
                          std::to_string(absl::ToInt64Milliseconds(*delay)));
  }
  return trailers;
}

}  // namespace reprise::rpc
