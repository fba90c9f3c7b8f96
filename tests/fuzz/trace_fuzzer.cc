// The input is a request trace. What is accepted keeps the promises of the header.
#include <algorithm>

#include "common/base/ceil_div.h"
#include "common/trace/trace.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {

void Fuzz(std::string_view input) {
  const StatusOr<std::vector<TraceRequest>> trace = ParseTrace(input);
  if (IsRefusal(trace.status())) return;
  REPRISE_CHECK(!trace->empty() && std::ranges::is_sorted(*trace, {}, &TraceRequest::arrival));
  for (const TraceRequest& request : *trace) {
    REPRISE_CHECK(request.prompt_tokens >= 1 && request.reply_tokens >= 0);
    REPRISE_CHECK(std::ssize(request.blocks) == CeilDiv(request.prompt_tokens, kTraceBlockTokens));
  }
}

}  // namespace reprise
