#include "common/base/json_fields.h"

#include <nlohmann/json.hpp>

#include "common/base/fault.h"
#include "common/base/json_digits.h"

namespace reprise {
namespace {

bool IsNumberWithin(const Json& value, double least, double most) {
  return value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
}

}  // namespace

const Json* Member(const Json& object, std::string_view name) {
  const auto member = object.find(std::string(name));
  return member == object.end() || member->is_null() ? nullptr : &*member;
}

std::string Excerpt(const Json* value) {
  constexpr size_t kLongest = 120;
  if (value == nullptr) return "null";
  // In ASCII, so that the cut cannot fall inside a character.
  const std::string text = DumpJsonWithDigits(*value, /*ascii_only=*/true);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

Status BadMember(std::string_view path, const Json* value, std::string_view expected) {
  if (value == nullptr) return BadField(path, "is missing");
  return BadField(path, "is {}, and must be {}", Excerpt(value), expected);
}

std::optional<int> JsonFields::Integer(std::string_view name, int least, int most) {
  const Json* value = Member(object_, name);
  if (value == nullptr) return std::nullopt;
  if (IsNumberWithin(*value, least, most) && value->get<int>() == value->get<double>()) {
    return value->get<int>();
  }
  return Reject(name, fmt::format("an integer from {} to {}", least, most));
}

std::optional<double> JsonFields::Number(std::string_view name, double least, double most) {
  const Json* value = Member(object_, name);
  if (value == nullptr) return std::nullopt;
  if (IsNumberWithin(*value, least, most)) return value->get<double>();
  return Reject(name, fmt::format("a number from {:g} to {:g}", least, most));
}

std::optional<bool> JsonFields::Boolean(std::string_view name) {
  const Json* value = Member(object_, name);
  if (value == nullptr) return std::nullopt;
  if (value->is_boolean()) return value->get<bool>();
  return Reject(name, "true or false");
}

std::optional<std::string> JsonFields::String(std::string_view name) {
  const Json* value = Member(object_, name);
  if (value == nullptr) return std::nullopt;
  if (value->is_string()) return value->get<std::string>();
  return Reject(name, "a string");
}

int JsonFields::RequiredInteger(std::string_view name, int least, int most) {
  Require(name);
  return Integer(name, least, most).value_or(least);
}

double JsonFields::RequiredNumber(std::string_view name, double least, double most) {
  Require(name);
  return Number(name, least, most).value_or(least);
}

std::nullopt_t JsonFields::Reject(std::string_view name, std::string_view expected) {
  status_.Update(BadMember(prefix_ + std::string(name), Member(object_, name), expected));
  return std::nullopt;
}

void JsonFields::Require(std::string_view name) {
  if (Member(object_, name) == nullptr) {
    status_.Update(BadField(prefix_ + std::string(name), "is missing"));
  }
}

}  // namespace reprise
