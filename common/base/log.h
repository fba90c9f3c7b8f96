// Structured logs on standard error. A message is a constant phrase and its particulars go in
// fields. Never log a prompt, a reply or a key. All functions are thread-safe.
#pragma once

#include <fmt/core.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/base/status.h"

namespace reprise {

struct LogField {
  template <typename T>
  LogField(std::string_view field_name, const T& value)
      : name(field_name), text(fmt::format("{}", value)), is_string(!std::is_arithmetic_v<T>) {}
  LogField(std::string_view field_name, const Status& status)
      : LogField(field_name, MessageOf(status)) {}

  std::string_view name;
  std::string text;
  bool is_string;
};
using LogFields = std::initializer_list<LogField>;

void LogDebug(std::string_view message, LogFields fields = {});
void LogInfo(std::string_view message, LogFields fields = {});
void LogWarning(std::string_view message, LogFields fields = {});
void LogError(std::string_view message, LogFields fields = {});

// Call once, before other threads start. `level` is debug, info, warning or error. `format` is
// text, json, or auto: text on a terminal and JSON elsewhere. Until then: info, as text.
Status ConfigureLogs(std::string_view program, std::string_view level, std::string_view format);

}  // namespace reprise
