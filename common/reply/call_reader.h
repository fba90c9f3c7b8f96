#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "common/reply/cursor.h"
#include "common/reply/json_reader.h"
#include "common/reply/reply_format.h"
#include "common/reply/tag_reader.h"
#include "common/reply/value_types.h"

namespace reprise {

using OfferedTools = absl::flat_hash_map<std::string, ArgumentTypes>;  // By name.

// Whether a call that has this name can be read.
bool IsReadableName(const CallFormat& format, std::string_view name);

// Reads one call, from its opening mark to its closing one. Where a name is due, it also takes a
// JSON object that has the name and the arguments, which models of every family fall back on.
class CallReader {
 public:
  // Both must outlive the reader.
  CallReader(const CallFormat& format, const OfferedTools& tools)
      : format_(&format), tools_(&tools), unread_mark_(format.call_open) {}

  Progress Step(Cursor& in);

  // Known before there are any arguments.
  const std::string& name() const { return name_; }
  // Compact JSON that only grows, and is a whole object only when the call is done.
  const std::string& arguments() const { return arguments_; }

 private:
  enum class State : uint8_t {
    kOpen,
    kName,
    kAfterName,
    kId,
    kArgumentsOpen,
    kArguments,
    kObjectWithName,
    kClose,
  };

  Progress ReadName(Cursor& in);
  Progress ReadAfterName(Cursor& in);
  Progress ReadId(Cursor& in);
  Progress OpenArguments(Cursor& in);
  Progress ReadArguments(Cursor& in);
  Progress ReadObjectWithName(Cursor& in);
  Progress ReadClose(Cursor& in);

  // Whether `object_` ends with the brace that opens the arguments, and has a name before that.
  bool FindStartOfArguments();
  bool ReadWholeObject();
  bool AcceptName(std::string name);
  // `mark` is what the state begins with.
  Progress Enter(State state, std::string_view mark = "");

  const CallFormat* format_;
  const OfferedTools* tools_;
  State state_ = State::kOpen;
  std::string_view unread_mark_;
  std::string name_;
  std::string arguments_;
  JsonReader json_;
  std::optional<TagReader> tags_;

  // In kObjectWithName. Arguments that follow the name are written as they come.
  std::string object_;
  bool has_nested_ = false;
  bool is_in_arguments_ = false;
};

}  // namespace reprise
