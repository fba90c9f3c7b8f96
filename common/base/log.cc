#include "common/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <mutex>
#include <nlohmann/json.hpp>

#include "common/base/escape.h"
#include "common/base/json.h"
#include "common/base/log_queue.h"

namespace reprise {
namespace {

class QueueSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    QueueLogLine({line.data(), line.size()});
  }
  void flush_() override {}
};

struct LogSink {
  LogSink() { Configure("reprise", /*as_json=*/false); }

  void Configure(std::string_view program, bool as_json) {
    json = as_json;
    logger.set_pattern(
        json
            ? fmt::format(R"({{"time":"%Y-%m-%dT%T.%eZ","level":"%l","program":"{}",%v}})", program)
            : fmt::format("%T.%e %l {}: %v", program),
        spdlog::pattern_time_type::utc);
  }

  spdlog::logger logger{"", std::make_shared<QueueSink>()};
  bool json = false;
};

LogSink& TheLogSink() {
  // Never destroyed: other threads may still log while the process exits.
  static auto* const sink = new LogSink;
  return *sink;
}

void WriteLog(spdlog::level::level_enum level, std::string_view message, LogFields fields) {
  LogSink& sink = TheLogSink();
  if (!sink.logger.should_log(level)) return;
  if (const int64_t gap = TakeLogGap(); gap > 0) {
    LogWarning("log lines were dropped, because standard error was not read", {{"lines", gap}});
  }
  std::string line = sink.json ? R"("message":)" + DumpJson(message) : std::string(message);
  for (const LogField& field : fields) {
    // Quoting also keeps a value with a line break from forging a line of its own.
    const std::string value = field.is_string ? DumpJson(field.text) : field.text;
    line += sink.json ? fmt::format(R"(,"{}":{})", field.name, value)
                      : fmt::format(" {}={}", field.name, value);
  }
  sink.logger.log(level, EscapeControls(line));
}

}  // namespace

void LogDebug(std::string_view message, LogFields fields) {
  WriteLog(spdlog::level::debug, message, fields);
}
void LogInfo(std::string_view message, LogFields fields) {
  WriteLog(spdlog::level::info, message, fields);
}
void LogWarning(std::string_view message, LogFields fields) {
  WriteLog(spdlog::level::warn, message, fields);
}
void LogError(std::string_view message, LogFields fields) {
  WriteLog(spdlog::level::err, message, fields);
}

Status ConfigureLogs(std::string_view program, std::string_view level, std::string_view format) {
  if (level != "debug" && level != "info" && level != "warning" && level != "error") {
    return InvalidArgument("log level '{}' is not debug, info, warning or error", level);
  }
  if (format != "auto" && format != "text" && format != "json") {
    return InvalidArgument("log format '{}' is not auto, text or json", format);
  }
  LogSink& sink = TheLogSink();
  sink.logger.set_level(spdlog::level::from_str(std::string(level)));
  sink.Configure(program, format == "json" || (format == "auto" && isatty(STDERR_FILENO) == 0));
  return OkStatus();
}

}  // namespace reprise
