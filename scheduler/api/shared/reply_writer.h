#pragma once

#include <cstddef>
#include <string>

#include "common/base/status.h"
#include "common/net/http/message.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/json_text.h"

namespace reprise::api {

// Turns the messages of a request's choices into a dialect's answer: one JSON object, or
// server-sent events. The first choice starts before any other.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // Returns the text that `message` lets out. Without a stream there is none until the last.
  virtual std::string Add(int choice, const v1::GenerateResponse& message) = 0;
  // How much is being kept for the end.
  virtual size_t held_bytes() const = 0;
  // How much of the request it keeps, to repeat in the answer.
  virtual size_t echoed_bytes() const { return 0; }

  // Says that each choice computes the prompt for itself.
  virtual void CountEachPrompt() {}
  virtual http::Headers HeadersOf(const std::string& request_id) const {
    return {{"X-Request-Id", request_id}};
  }

  // The answer to a request that fails before its stream has begun.
  virtual http::Response Refusal(const Status& error) const = 0;
  // The event that ends a stream which fails later.
  virtual std::string FailureEvent(const Status& error) = 0;
};

// The `reprise` object. At a reply's start it has what the service chose for the request, and takes
// back to give the same answer.
http::JsonObject Extension(const v1::Start& start);
http::JsonObject Extension(const v1::Start& start, const v1::Finish& finish,
                           const http::JsonList& token_ids);

}  // namespace reprise::api
