#pragma once

#include <string>
#include <string_view>

#include "scheduler/api/anthropic/message_request.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/shared/block_writer.h"

namespace reprise::anthropic {

// Writes a message, in which each block is one of `content`.
class MessageWriter final : public api::BlockWriter {
 public:
  explicit MessageWriter(const MessageRequest& request)
      : BlockWriter(request.stream),
        omits_thinking_(request.omits_thinking),
        max_tokens_(request.generate.max_tokens()) {}

  http::Headers HeadersOf(const std::string& request_id) const override;
  http::Response Refusal(const Status& error) const override;
  std::string FailureEvent(const Status& error) override;

 private:
  std::string StartEvents() override;
  std::string OpenEvents() override;
  std::string PieceEvents(std::string_view piece) override;
  std::string CloseEvents(bool is_last) override;
  std::string FinishEvents() override;
  std::string Whole() const override;

  bool FailsTheStream(const Block& block) const;
  std::string DeltaEvent(std::string_view type, std::string_view name, std::string_view text) const;
  http::JsonObject Content(const Block& block) const;
  std::string Signature(const Block& block) const;
  http::JsonObject Message() const;
  // Why the reply has ended. Until it has, the members are null.
  http::JsonObject Ending() const;
  std::string_view StopReason() const;
  http::JsonObject Usage() const;

  const bool omits_thinking_;
  const int max_tokens_;  // 0 if unset.
};

}  // namespace reprise::anthropic
