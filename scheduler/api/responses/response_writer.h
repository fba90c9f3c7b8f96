#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "scheduler/api/http/json_text.h"
#include "scheduler/api/responses/response_request.h"
#include "scheduler/api/shared/block_writer.h"

namespace reprise::responses {

// Writes a response, in which each block is an item of `output`.
class ResponseWriter final : public api::BlockWriter {
 public:
  ResponseWriter(bool stream, ResponseShape shape, int64_t created_unix_seconds)
      : BlockWriter(stream), shape_(std::move(shape)), created_(created_unix_seconds) {}

  size_t echoed_bytes() const override;
  http::Response Refusal(const Status& error) const override;
  std::string FailureEvent(const Status& error) override;

 private:
  std::string StartEvents() override;
  std::string OpenEvents() override;
  std::string PieceEvents(std::string_view piece) override;
  std::string CloseEvents(bool is_last) override;
  std::string FinishEvents() override;
  std::string Whole() const override;

  std::string Event(std::string_view name, http::JsonObject fields);
  // The fields that say which item, and which part of it, an event is about.
  http::JsonObject Place() const;
  std::string ItemId(size_t index) const;
  http::JsonObject Item(size_t index, std::string_view status) const;
  static http::JsonObject Part(const Block& block);
  // The last item has `last_status`.
  http::JsonObject Response(std::string_view status, std::string_view last_status) const;
  std::string_view FinalStatus() const;

  const ResponseShape shape_;
  const int64_t created_;
  int64_t sequence_number_ = 0;
};

}  // namespace reprise::responses
