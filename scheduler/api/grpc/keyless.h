// What the services that need no key have in common.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "scheduler/api/grpc/call.h"
#include "scheduler/api/grpc/read_message.h"

namespace reprise::rpc {

// Their requests hold only a name or two.
inline constexpr size_t kMaxKeylessRequestBytes = 1024;

// Passes the call's request to `handle`, or each of them if there is an `on_last`.
template <typename Request>
void ReadKeyless(const CallPointer& call, std::function<void(const Request&)> handle,
                 const std::function<void()>& on_last = nullptr) {
  const auto parse = [call, handle = std::move(handle)](const std::string& bytes) {
    Request request;
    const Status read = ReadMessage(bytes, request);
    read.ok() ? handle(request) : call->Finish(read);
  };
  call->Read({.max_bytes = kMaxKeylessRequestBytes, .on_message = parse, .on_last = on_last});
}

}  // namespace reprise::rpc
