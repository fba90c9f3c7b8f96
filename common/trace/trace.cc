#include "common/trace/trace.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/file.h"
#include "common/base/json.h"

namespace reprise {
namespace {

StatusOr<double> ReadNumber(const Json& line, const char* field, double least, double most) {
  const auto value = line.find(field);
  if (value == line.end()) return InvalidArgument("{} is missing", field);
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most) {
    return InvalidArgument("{} is {}; it must be a number from {} to {}", field, DumpJson(*value),
                           least, most);
  }
  return value->get<double>();
}

StatusOr<TraceRequest> ParseTraceLine(std::string_view text) {
  constexpr double kMostTokens = 1 << 30;
  constexpr double kMostMilliseconds = 1e15;
  ASSIGN_OR_RETURN(const Json line, ParseJson(text));
  ASSIGN_OR_RETURN(const double arrival, ReadNumber(line, "timestamp", 0, kMostMilliseconds));
  ASSIGN_OR_RETURN(const double prompt, ReadNumber(line, "input_length", 1, kMostTokens));
  ASSIGN_OR_RETURN(const double reply, ReadNumber(line, "output_length", 0, kMostTokens));
  TraceRequest request = {.arrival = absl::Milliseconds(arrival),
                          .prompt_tokens = static_cast<int>(prompt),
                          .reply_tokens = static_cast<int>(reply)};

  const auto ids = line.find("hash_ids");
  if (ids == line.end() || !ids->is_array()) return InvalidArgument("hash_ids is not a list");
  for (const Json& id : *ids) {
    if (!id.is_number_integer()) return InvalidArgument("hash_ids holds {}", DumpJson(id));
    request.blocks.push_back(id.get<uint64_t>());
  }
  const int full_blocks = request.prompt_tokens / kTraceBlockTokens;
  const int blocks = (request.prompt_tokens + kTraceBlockTokens - 1) / kTraceBlockTokens;
  if (std::ssize(request.blocks) < full_blocks) {
    return InvalidArgument("hash_ids has {} ids, too few for {} tokens in blocks of {}",
                           request.blocks.size(), request.prompt_tokens, kTraceBlockTokens);
  }
  request.blocks.resize(blocks);  // Some traces do not name a partial block.
  return request;
}

}  // namespace

StatusOr<std::vector<TraceRequest>> ParseTrace(std::string_view text) {
  std::vector<TraceRequest> trace;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    StatusOr<TraceRequest> request = ParseTraceLine(line);
    if (!request.ok()) return WithContext(request.status(), fmt::format("line {}", number));
    trace.push_back(*std::move(request));
  }
  if (trace.empty()) return InvalidArgument("the trace has no requests");
  std::ranges::stable_sort(trace, {}, &TraceRequest::arrival);
  return trace;
}

StatusOr<std::vector<TraceRequest>> ReadTrace(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  StatusOr<std::vector<TraceRequest>> trace = ParseTrace(text);
  RETURN_IF_ERROR(WithContext(trace.status(), path.string()));
  return trace;
}

}  // namespace reprise
