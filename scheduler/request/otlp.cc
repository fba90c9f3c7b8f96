#include "scheduler/request/otlp.h"

#include <google/protobuf/unknown_field_set.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/escaping.h"
#include "common/flags/flag_set.h"
#include "scheduler/request/random_bits.h"

namespace reprise {
namespace {

// Neither distribution packages opentelemetry-proto, so these are the numbers of its fields.
namespace otlp {
constexpr int kExportResourceSpans = 1;
constexpr int kResourceSpansResource = 1, kResourceSpansScopeSpans = 2;
constexpr int kResourceAttributes = 1;
constexpr int kScopeSpansScope = 1, kScopeSpansSpans = 2;
constexpr int kScopeName = 1;
constexpr int kSpanTraceId = 1, kSpanId = 2, kSpanParentId = 4, kSpanName = 5, kSpanKind = 6;
constexpr int kSpanStart = 7, kSpanEnd = 8, kSpanAttributes = 9, kSpanStatus = 15;
constexpr int kStatusMessage = 2, kStatusCode = 3;
constexpr int kAttributeKey = 1, kAttributeValue = 2;
constexpr int kValueString = 1, kValueInteger = 3;

constexpr int kKindInternal = 1, kKindServer = 2;
constexpr int kCodeError = 2;
}  // namespace otlp

// A protobuf message, written field by field.
class WireMessage {
 public:
  WireMessage& Bytes(int field, std::string_view bytes) {
    fields_.AddLengthDelimited(field, std::string(bytes));
    return *this;
  }
  WireMessage& Integer(int field, int64_t value) {
    fields_.AddVarint(field, value);
    return *this;
  }
  WireMessage& Time(int field, absl::Time time) {
    fields_.AddFixed64(field, absl::ToUnixNanos(time));
    return *this;
  }
  WireMessage& Nest(int field, const WireMessage& message) {
    return Bytes(field, message.Encode());
  }

  WireMessage& Attribute(int field, std::string_view key, std::string_view text) {
    return text.empty() ? *this : Pair(field, key, WireMessage().Bytes(otlp::kValueString, text));
  }
  WireMessage& Attribute(int field, std::string_view key, int64_t value) {
    return Pair(field, key, WireMessage().Integer(otlp::kValueInteger, value));
  }

  std::string Encode() const {
    std::string bytes;
    REPRISE_CHECK(fields_.SerializeToString(&bytes));
    return bytes;
  }

 private:
  WireMessage& Pair(int field, std::string_view key, const WireMessage& value) {
    return Nest(field,
                WireMessage().Bytes(otlp::kAttributeKey, key).Nest(otlp::kAttributeValue, value));
  }

  google::protobuf::UnknownFieldSet fields_;
};

std::string BytesOfHex(std::string_view hex) {
  return absl::HexStringToBytes({hex.data(), hex.size()});
}

std::string NewSpanId() { return BytesOfHex(fmt::format("{:016x}", SecureRandomBits() | 1)); }

void DescribeRequest(const RequestRecord& record, WireMessage& span) {
  const auto add = [&](std::string_view key, const auto& value) {
    span.Attribute(otlp::kSpanAttributes, key, value);
  };
  add("gen_ai.response.model", record.model);
  add("gen_ai.usage.input_tokens", record.usage.prompt_tokens);
  add("gen_ai.usage.output_tokens", record.usage.completion_tokens);
  add("reprise.cached_tokens", record.usage.cached_tokens);
  add("reprise.finish_reason", record.finish_reason);
  add("reprise.request_id", record.id);
  add("reprise.tenant", record.caller.tenant->name);
  add("reprise.worker", record.worker);
  if (record.outcome.ok()) return;
  span.Nest(otlp::kSpanStatus,
            WireMessage()
                .Bytes(otlp::kStatusMessage, absl::StatusCodeToString(record.outcome.code()))
                .Integer(otlp::kStatusCode, otlp::kCodeError));
}

}  // namespace

std::vector<std::string> EncodeSpans(const RequestRecord& record) {
  const Caller& caller = record.caller;
  const std::string trace_id = BytesOfHex(caller.trace_id.empty() ? record.id : caller.trace_id);
  const std::string request_span = NewSpanId();

  WireMessage request;
  request.Bytes(otlp::kSpanTraceId, trace_id)
      .Bytes(otlp::kSpanId, request_span)
      .Bytes(otlp::kSpanParentId, BytesOfHex(caller.parent_span_id))
      .Bytes(otlp::kSpanName, "request")
      .Integer(otlp::kSpanKind, otlp::kKindServer)
      .Time(otlp::kSpanStart, record.arrived_at)
      .Time(otlp::kSpanEnd, record.ended_at);
  DescribeRequest(record, request);
  std::vector<std::string> spans = {request.Encode()};

  const auto add_stage = [&](std::string_view name, std::optional<absl::Time> start,
                             std::optional<absl::Time> end) {
    if (!start) return;
    spans.push_back(WireMessage()
                        .Bytes(otlp::kSpanTraceId, trace_id)
                        .Bytes(otlp::kSpanId, NewSpanId())
                        .Bytes(otlp::kSpanParentId, request_span)
                        .Bytes(otlp::kSpanName, name)
                        .Integer(otlp::kSpanKind, otlp::kKindInternal)
                        .Time(otlp::kSpanStart, *start)
                        .Time(otlp::kSpanEnd, end.value_or(record.ended_at))
                        .Encode());
  };
  add_stage("queue", record.arrived_at, record.admitted_at);
  add_stage("prefill", record.admitted_at, record.first_token_at);
  add_stage("decode", record.first_token_at, record.ended_at);
  return spans;
}

std::string EncodeExport(std::span<const std::string> spans) {
  WireMessage resource;
  resource.Attribute(otlp::kResourceAttributes, "service.name", "reprise")
      .Attribute(otlp::kResourceAttributes, "service.version", Version());
  WireMessage scope_spans;
  scope_spans.Nest(otlp::kScopeSpansScope, WireMessage().Bytes(otlp::kScopeName, "reprise"));
  for (const std::string& span : spans) scope_spans.Bytes(otlp::kScopeSpansSpans, span);
  return WireMessage()
      .Nest(otlp::kExportResourceSpans, WireMessage()
                                            .Nest(otlp::kResourceSpansResource, resource)
                                            .Nest(otlp::kResourceSpansScopeSpans, scope_spans))
      .Encode();
}

}  // namespace reprise
