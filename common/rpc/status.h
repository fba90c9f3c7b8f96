// Conversions between Status and gRPC's own, whose codes have the same numbers.
#pragma once

#include <grpcpp/support/status.h>

#include <string>

#include "common/base/status.h"

namespace reprise {

inline grpc::Status ToGrpcStatus(const Status& status) {
  // A message travels in a trailer, and clients refuse trailers above 8 KiB. Escaping can triple
  // it.
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(MessageOf(status).substr(0, kMaxMessageBytes))};
}

inline Status FromGrpcStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace reprise
