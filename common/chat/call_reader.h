#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/chat/chat_request.h"
#include "common/chat/reply_format.h"

namespace reprise {

// Finds the end of one tool call's text as more of it arrives, looking at each byte once. An end
// mark within an argument's value does not count.
class CallScanner {
 public:
  explicit CallScanner(CallSyntax syntax) : syntax_(syntax) {}

  // `text` starts with the call's opening mark, and extends the text of the last scan. Returns the
  // call's length once all of it is there.
  std::optional<size_t> Scan(std::string_view text);

 private:
  std::optional<size_t> ScanJson(std::string_view text);
  std::optional<size_t> ScanTags(std::string_view text);

  CallSyntax syntax_;
  size_t position_ = 0;
  bool in_value_ = false;
  int open_braces_ = 0;
};

// Makes sense of the text of one call to any of a request's tools.
class CallReader {
 public:
  // `tools` are as in ChatRequest.
  CallReader(CallSyntax syntax, const std::vector<std::string>& tools);

  // Nothing if `text` is not a well-formed call. The result has no id yet, and its arguments are
  // always the text of a JSON object, with each number in the model's own digits.
  std::optional<ToolCall> Read(std::string_view text) const;

 private:
  template <typename T>
  using ByName = std::map<std::string, T, std::less<>>;
  using TypeNames = std::vector<std::string>;  // JSON Schema's.

  std::optional<ToolCall> ReadTags(std::string_view body) const;
  TypeNames TypesOf(std::string_view tool, std::string_view parameter) const;

  CallSyntax syntax_;
  ByName<ByName<TypeNames>> parameter_types_;  // By tool, then by parameter.
};

}  // namespace reprise
