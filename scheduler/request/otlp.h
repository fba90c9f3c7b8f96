// Spans in OpenTelemetry's protocol, in its protobuf encoding.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "scheduler/request/request_record.h"

namespace reprise {

// A Span for the request, and one within it for each of queue, prefill and decode that it reached.
// A request that is part of no trace begins one, whose id is its own.
std::vector<std::string> EncodeSpans(const RequestRecord& record);

// An ExportTraceServiceRequest.
std::string EncodeExport(std::span<const std::string> spans);

}  // namespace reprise
