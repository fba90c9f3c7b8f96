// The small formats of gRPC over HTTP/2.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace google::protobuf {
class MessageLite;
}

namespace reprise::rpc {

using Metadata = std::vector<std::pair<std::string_view, std::string>>;

// Each message follows a byte that says whether it is compressed, and its size in four more.
inline constexpr size_t kPrefixBytes = 5;

// With its prefix.
std::string Frame(const google::protobuf::MessageLite& message);

// The size that a prefix declares. A compressed message is UNIMPLEMENTED.
StatusOr<size_t> ReadPrefix(std::string_view prefix);

// Reads the value of grpc-timeout, such as "250m". Without one, the time is infinite.
StatusOr<absl::Duration> ReadTimeout(std::string_view text);

// The trailers that end a call with `status`, and with its retry delay if it has one.
Metadata TrailersOf(const Status& status);

}  // namespace reprise::rpc
