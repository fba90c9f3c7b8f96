// What an error says besides its code and its message, so that no program has to read the message.
// WithContext drops both, and neither crosses to another process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"

namespace reprise {

// Causes that some API tells apart from the others with the same code.
enum class Reason : uint8_t {
  kContextFull,  // The prompt leaves no room for a reply.
  kUnknownPath,
  kWrongMethod,
  kUnsupportedEncoding,
  kBadSchema,  // A JSON schema is malformed, or has a keyword that cannot be enforced.
};

// These two leave OK as it is.
Status WithReason(Status error, Reason reason);
// `field` is a path into a request, such as "messages[2].role". Anything but lower-case letters,
// digits and "_.[]" names no field of ours, and is not kept.
Status WithField(Status error, std::string_view field);

std::optional<Reason> ReasonOf(const Status& error);
std::optional<std::string> FieldOf(const Status& error);

// INVALID_ARGUMENT with the field as its subject: `BadField("top_p", "is {}", top_p)`.
template <typename... Args>
Status BadField(std::string_view field, fmt::format_string<Args...> predicate, Args&&... args) {
  return WithField(
      InvalidArgument("{} {}", field, fmt::format(predicate, std::forward<Args>(args)...)), field);
}

// Makes an error that begins with a field of the object at `path` begin with the whole path.
Status WithinField(std::string_view path, const Status& error);

}  // namespace reprise
