#include "scheduler/api/shared/members.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"
#include "common/chat/openai_prompt.h"

namespace reprise::api {

Status Members::ReadBody(const Json& body, Reader read) {
  Status fault;
  Read(body, "", fault, read);
  return fault;
}

void Members::Read(const Json& object, std::string path, Status& fault, Reader read) {
  if (!object.is_object()) return fault.Update(BadMember(path, &object, "an object"));
  Members members(object, std::move(path), fault);
  read(members);
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(members.known_, name) > 0 || value.is_null()) continue;
    if (!members.path_.empty() && AsksForNothing(value)) continue;
    return fault.Update(UnsupportedMember(members.PathOf(""), name));
  }
}

std::string Members::PathOf(std::string_view name) const {
  return path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
}

const Json* Members::Take(std::string_view name) {
  known_.push_back(name);
  return Member(object_, name);
}

void Members::Allow(Names names) { known_.insert(known_.end(), names); }

void Members::AllowOnly(std::string_view name, std::string_view json) {
  const Json* value = Take(name);
  if (value == nullptr || *value == *ParseJson(json)) return;
  Fail(BadField(PathOf(name), "is {}, and only {} is supported", Excerpt(value), json));
}

std::optional<bool> Members::Boolean(std::string_view name) {
  if (Take(name) == nullptr) return std::nullopt;
  JsonFields fields(object_, PathOf(""));
  const std::optional<bool> value = fields.Boolean(name);
  Fail(fields.status());
  return value;
}

std::optional<int> Members::Integer(std::string_view name, int least, int most) {
  if (Take(name) == nullptr) return std::nullopt;
  JsonFields fields(object_, PathOf(""));
  const std::optional<int> value = fields.Integer(name, least, most);
  Fail(fields.status());
  return value;
}

std::optional<std::string> Members::String(std::string_view name) {
  const Json* value = Take(name);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Reject(name, "a string");
  return std::nullopt;
}

std::string_view Members::Word(std::string_view name, Names words) {
  const Json* value = Take(name);
  if (value == nullptr) return "";
  for (const std::string_view word : words) {
    if (value->is_string() && value->get_ref<const std::string&>() == word) return word;
  }
  Reject(name, fmt::format("\"{}\"", fmt::join(words, "\" or \"")));
  return "";
}

std::vector<std::string> Members::Strings(std::string_view name) {
  const Json* list = Take(name);
  if (list == nullptr) return {};
  const auto is_string = [](const Json& item) { return item.is_string(); };
  if (list->is_array() && std::all_of(list->begin(), list->end(), is_string)) {
    return list->get<std::vector<std::string>>();
  }
  Reject(name, "a list of strings");
  return {};
}

std::optional<std::string> Members::ObjectText(std::string_view name) {
  const Json* value = Take(name);
  if (value != nullptr && value->is_object()) return DumpJsonWithDigits(*value);
  if (value != nullptr) Reject(name, "an object");
  return std::nullopt;
}

std::string Members::Text(std::string_view name,
                          absl::FunctionRef<std::string(Members&)> read_part) {
  const Json* value = Take(name);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr && !value->is_array()) Reject(name, "a string or a list");
  std::string text;
  Objects(name, [&](Members& part) { text += read_part(part); });
  return text;
}

void Members::Object(std::string_view name, Reader read) {
  if (const Json* object = Take(name)) Read(*object, PathOf(name), fault_, read);
}

void Members::Objects(std::string_view name, Reader read) {
  const Json* list = Take(name);
  if (list == nullptr) return;
  if (!list->is_array()) return Reject(name, "a list");
  for (size_t i = 0; i < list->size() && ok(); ++i) {
    Read((*list)[i], fmt::format("{}[{}]", PathOf(name), i), fault_, read);
  }
}

void Members::Require(Names names) {
  for (const std::string_view name : names) {
    if (Member(object_, name) == nullptr) Fail(BadField(PathOf(name), "is missing"));
  }
}

void Members::Reject(std::string_view name, std::string_view expected) {
  if (ok()) Fail(BadMember(PathOf(name), Member(object_, name), expected));
}

}  // namespace reprise::api
