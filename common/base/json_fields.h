// Checked reads from the JSON objects of a model's files. A null member counts as absent.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/json.h"
#include "common/base/status.h"

namespace reprise {

// Null if `object` has no such member, or is no object.
const Json* Member(const Json& object, std::string_view name);

// The start of a value's text, for a message.
std::string Excerpt(const Json* value);

// INVALID_ARGUMENT for the member at `path`, which is missing if `value` is null.
Status BadMember(std::string_view path, const Json* value, std::string_view expected);

// Reads many members and reports the first fault once, at the end. A faulty member reads as absent.
class JsonFields {
 public:
  // `object` must outlive this. `prefix` stands before a member's name in messages.
  explicit JsonFields(const Json& object, std::string prefix = "")
      : object_(object), prefix_(std::move(prefix)) {}

  // Bounds are inclusive.
  std::optional<int> Integer(std::string_view name, int least, int most);
  std::optional<double> Number(std::string_view name, double least, double most);
  std::optional<bool> Boolean(std::string_view name);
  std::optional<std::string> String(std::string_view name);

  // As above, but absence is a fault, and the result then `least`.
  int RequiredInteger(std::string_view name, int least, int most);
  double RequiredNumber(std::string_view name, double least, double most);

  const Status& status() const { return status_; }

 private:
  std::nullopt_t Reject(std::string_view name, std::string_view expected);
  void Require(std::string_view name);

  const Json& object_;
  std::string prefix_;
  Status status_;
};

}  // namespace reprise
