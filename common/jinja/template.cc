#include "common/jinja/template.h"

#include <nlohmann/json.hpp>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "common/base/json_digits.h"
#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/evaluator.h"
#include "common/jinja/parser.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/unicode.h"

namespace reprise::jinja {
namespace {

Status ToStatus(const Error& error) {
  // A message may quote the request.
  constexpr size_t kLongestMessage = 500;
  const std::string_view message = error.message;
  return InvalidArgument("line {}: {}", error.line,
                         message.substr(0, ByteOffset(message, kLongestMessage)));
}

Value FromNumeral(std::string_view numeral) {
  std::string digits(numeral);
  const bool is_integer = digits.find_first_of(".eE") == std::string::npos;
  if (absl::int128 exact = 0; is_integer && absl::SimpleAtoi(digits, &exact)) {
    const auto integer = static_cast<Integer>(exact);
    if (integer > -kIntegerBound && integer < kIntegerBound) return integer;
  }
  return LongNumber{std::move(digits), NearestDouble(numeral), is_integer};
}

}  // namespace

StatusOr<Template> Template::Parse(std::string_view source) {
  try {
    const Sandbox sandbox{Limits{}};
    return Template(ParseProgram(source));
  } catch (const Error& error) {
    return ToStatus(error);
  }
}

StatusOr<Text> Template::Render(const Dict& variables, absl::CivilDay today, const Limits& limits,
                                bool* has_read_today) const {
  try {
    const Sandbox sandbox(limits);
    return RunProgram(*program_, variables, MakeGlobals([today, has_read_today] {
      if (has_read_today != nullptr) *has_read_today = true;
      return today;
    }));
  } catch (const Error& error) {
    return ToStatus(error);
  }
}

Value FromJson(const Json& json, Origin origin) {
  if (json.is_string()) return Text::Copy(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (const std::optional<std::string_view> numeral = NumeralOf(json)) return FromNumeral(*numeral);
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.Append(FromJson(item, origin));
    return list;
  }
  if (!json.is_object()) return None{};
  Dict dict;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    dict.Set(Text::Copy(key, origin), FromJson(value, origin));
  }
  return dict;
}

}  // namespace reprise::jinja
