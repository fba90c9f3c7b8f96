#include "common/chat/call_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"

namespace reprise {
namespace {

std::string_view Trimmed(std::string_view text) {
  while (!text.empty() && absl::ascii_isspace(text.front())) text.remove_prefix(1);
  while (!text.empty() && absl::ascii_isspace(text.back())) text.remove_suffix(1);
  return text;
}

// Reads `open`, some text and `close`, and returns that text.
std::optional<std::string_view> ConsumeElement(std::string_view& rest, std::string_view open,
                                               std::string_view close) {
  rest = Trimmed(rest);
  const size_t end = rest.starts_with(open) ? rest.find(close) : std::string_view::npos;
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view inside = rest.substr(open.size(), end - open.size());
  rest.remove_prefix(end + close.size());
  return inside;
}

// A client may run what the model wrote, so no number in it is rounded or respelt.
StatusOr<Json> ParseAsWritten(std::string_view text, int max_depth = kDefaultJsonDepth) {
  return ParseJsonKeepingDigits(text, KeepDigits::kAlways, max_depth);
}

std::string TypeNameOf(const Json& value) {
  return NumeralOf(value) ? "number" : value.type_name();
}

void CollectTypes(const Json& schema, std::vector<std::string>& types) {
  if (const Json* named = Member(schema, "type")) {
    for (const Json& type : *named) {  // A string iterates as itself.
      if (type.is_string()) types.push_back(type == "integer" ? "number" : type.get<std::string>());
    }
  } else if (const Json* values = Member(schema, "enum")) {
    std::ranges::transform(*values, std::back_inserter(types), TypeNameOf);
  }
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    const Json* alternatives = Member(schema, keyword);
    if (alternatives == nullptr || !alternatives->is_array()) continue;
    for (const Json& alternative : *alternatives) CollectTypes(alternative, types);
  }
}

// GLM writes a string bare and anything else as JSON, so only the schema can tell 2 from "2".
Json ReadBareValue(std::string_view text, const std::vector<std::string>& types) {
  // The arguments around it add a level, and must parse when the client sends them back.
  StatusOr<Json> parsed = ParseAsWritten(text, kDefaultJsonDepth - 1);
  if (!parsed.ok() || parsed->is_string()) return text;
  const auto allows = [&](const std::string& type) { return std::ranges::count(types, type) > 0; };
  return allows("string") && !allows(TypeNameOf(*parsed)) ? Json(text) : *std::move(parsed);
}

std::optional<ToolCall> ReadJsonCall(std::string_view text) {
  const StatusOr<Json> call = ParseAsWritten(text);
  if (!call.ok()) return std::nullopt;
  std::string name = JsonFields(*call).String("name").value_or("");
  const Json* given = Member(*call, "arguments");
  if (given == nullptr) given = Member(*call, "parameters");
  StatusOr<Json> arguments = given != nullptr ? *given : Json::object();
  // Some models encode the arguments twice, as the API does.
  if (arguments->is_string()) arguments = ParseAsWritten(given->get<std::string>());
  if (name.empty() || !arguments.ok() || !arguments->is_object()) return std::nullopt;
  return ToolCall{.name = std::move(name), .arguments = DumpJsonWithDigits(*arguments)};
}

}  // namespace

std::optional<size_t> CallScanner::Scan(std::string_view text) {
  return syntax_ == CallSyntax::kGlm ? ScanTags(text) : ScanJson(text);
}

std::optional<size_t> CallScanner::ScanJson(std::string_view text) {
  for (; position_ < text.size(); ++position_) {
    const char c = text[position_];
    if (c == '"') {
      in_value_ = !in_value_;
    } else if (in_value_) {
      if (c == '\\') ++position_;
    } else if (syntax_ == CallSyntax::kQwen) {
      if (text.substr(0, position_ + 1).ends_with(kCallClose)) return position_ + 1;
    } else {
      open_braces_ += (c == '{') - (c == '}');
      if (open_braces_ == 0) return position_ + 1;
    }
  }
  return std::nullopt;
}

std::optional<size_t> CallScanner::ScanTags(std::string_view text) {
  for (; position_ < text.size(); ++position_) {
    const std::string_view seen = text.substr(0, position_ + 1);
    if (seen.ends_with(in_value_ ? kValueClose : kValueOpen)) in_value_ = !in_value_;
    if (!in_value_ && seen.ends_with(kCallClose)) return seen.size();
  }
  return std::nullopt;
}

CallReader::CallReader(CallSyntax syntax, const std::vector<std::string>& tools) : syntax_(syntax) {
  for (const std::string& text : tools) {
    const StatusOr<Json> tool = ParseAsWritten(text);
    if (!tool.ok()) continue;
    const Json* function = Member(*tool, "function");
    if (function == nullptr) function = &*tool;
    auto& types = parameter_types_[JsonFields(*function).String("name").value_or("")];
    const Json* schema = Member(*function, "parameters");
    const Json* properties = schema != nullptr ? Member(*schema, "properties") : nullptr;
    if (properties == nullptr) continue;
    for (const auto& property : properties->items()) {
      CollectTypes(property.value(), types[property.key()]);
    }
  }
}

std::optional<ToolCall> CallReader::Read(std::string_view text) const {
  if (syntax_ == CallSyntax::kLlama) {
    // With no marks around it, only its name tells a call from an answer in JSON.
    std::optional<ToolCall> call = ReadJsonCall(text);
    return call && parameter_types_.contains(call->name) ? call : std::nullopt;
  }
  text.remove_prefix(kCallOpen.size());
  const bool is_closed = text.ends_with(kCallClose);
  if (is_closed) text.remove_suffix(kCallClose.size());
  // JSON shows whether it is whole. A list of tags may have been cut between two arguments.
  if (syntax_ == CallSyntax::kQwen) return ReadJsonCall(text);
  return is_closed ? ReadTags(text) : std::nullopt;
}

std::optional<ToolCall> CallReader::ReadTags(std::string_view body) const {
  const size_t name_end = std::min(body.find('<'), body.size());
  const std::string_view name = Trimmed(body.substr(0, name_end));
  if (name.empty() || name.find_first_of(" \n{") != std::string_view::npos) return std::nullopt;
  Json arguments = Json::object();
  for (body.remove_prefix(name_end); !Trimmed(body).empty();) {
    const std::optional<std::string_view> key = ConsumeElement(body, kKeyOpen, kKeyClose);
    const std::optional<std::string_view> value = ConsumeElement(body, kValueOpen, kValueClose);
    if (!key || !value) return std::nullopt;
    arguments[std::string(Trimmed(*key))] = ReadBareValue(*value, TypesOf(name, Trimmed(*key)));
  }
  return ToolCall{.name = std::string(name), .arguments = DumpJsonWithDigits(arguments)};
}

CallReader::TypeNames CallReader::TypesOf(std::string_view tool, std::string_view parameter) const {
  const auto parameters = parameter_types_.find(tool);
  if (parameters == parameter_types_.end()) return {};
  const auto types = parameters->second.find(parameter);
  return types == parameters->second.end() ? TypeNames() : types->second;
}

}  // namespace reprise
