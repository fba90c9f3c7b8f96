// Server-sent events.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "common/net/http/message.h"

namespace reprise::http {

// For Connection::StartStream.
inline Response EventStreamHead(Headers headers) {
  headers.emplace_back("Cache-Control", "no-cache");
  headers.emplace_back("X-Accel-Buffering", "no");  // Or nginx, as a proxy, gathers the events.
  return {.content_type = "text/event-stream; charset=utf-8", .headers = std::move(headers)};
}

// `data` holds no line break.
inline std::string Event(std::string_view data) { return fmt::format("data: {}\n\n", data); }
inline std::string Event(std::string_view name, std::string_view data) {
  return fmt::format("event: {}\ndata: {}\n\n", name, data);
}

}  // namespace reprise::http
