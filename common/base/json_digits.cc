#include "common/base/json_digits.h"

#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/base/json_parser.h"

namespace reprise {
namespace {

// No JSON text gives a binary value, so that type is free to stand for numerals.
Json Numeral(std::string_view text) {
  return Json::binary(Json::binary_t::container_type(text.begin(), text.end()));
}

// Without sign, point, exponent, and the zeros at both ends.
std::string SignificantDigits(std::string_view number) {
  std::string digits;
  for (const char c : number.substr(0, number.find_first_of("eE"))) {
    if (absl::ascii_isdigit(c) && (c != '0' || !digits.empty())) digits += c;
  }
  digits.erase(digits.find_last_not_of('0') + 1);  // npos + 1 is 0.
  return digits;
}

struct KeptNumbers {
  // The parser refuses a number that overflows its type, and a 2048-bit key overflows a double.
  using Parser = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                      long double>;

  Json Signed(int64_t value) const {
    return value == 0 && keep == KeepDigits::kAlways ? Numeral("-0") : Json(value);
  }

  Json Other(long double /*value*/, const std::string& text) const {
    if (keep == KeepDigits::kAlways || text.find_first_of(".eE") == std::string::npos) {
      return Numeral(text);
    }
    // Two numbers so close together are equal if their digits are.
    const double nearest = NearestDouble(text);
    const bool survives =
        std::isfinite(nearest) && SignificantDigits(DoubleText(nearest)) == SignificantDigits(text);
    return survives ? Json(nearest) : Numeral(text);
  }

  KeepDigits keep;
};

void AppendJson(const Json& value, bool ascii_only, std::string& out) {
  if (const std::optional<std::string_view> numeral = NumeralOf(value)) {
    out += *numeral;
  } else if (value.is_number_float() && std::isfinite(value.get<double>())) {
    // The library's digits are not always the fewest, and would be read back as a numeral.
    out += DoubleText(value.get<double>());
  } else if (!value.is_structured()) {
    out += value.dump(-1, ' ', ascii_only, Json::error_handler_t::replace);
  } else {
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += ',';
      if (value.is_object()) {
        AppendJson(item.key(), ascii_only, out);
        out += ':';
      }
      AppendJson(*item, ascii_only, out);
    }
    out += value.is_object() ? '}' : ']';
  }
}

}  // namespace

StatusOr<Json> ParseJsonKeepingDigits(std::string_view text, KeepDigits keep, int max_depth,
                                      size_t max_values) {
  return JsonParser(KeptNumbers{keep}, max_depth, max_values).Parse(text);
}

std::string DumpJsonWithDigits(const Json& value, bool ascii_only) {
  std::string text;
  AppendJson(value, ascii_only, text);
  return text;
}

std::optional<std::string_view> NumeralOf(const Json& value) {
  if (!value.is_binary()) return std::nullopt;
  const Json::binary_t& bytes = value.get_binary();
  return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

double NearestDouble(std::string_view numeral) {
  double nearest = 0;
  REPRISE_CHECK(absl::SimpleAtod(absl::string_view(numeral.data(), numeral.size()), &nearest));
  return nearest;
}

void RoundNumerals(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) RoundNumerals(item);
  } else if (const std::optional<std::string_view> numeral = NumeralOf(value)) {
    if (const double nearest = NearestDouble(*numeral); std::isfinite(nearest)) value = nearest;
  }
}

std::string DoubleText(double number) {
  std::string text;
  AppendDoubleText(number, text);
  return text;
}

// fmt picks the same digits and the same notation as Python, but leaves out a trailing ".0".
void AppendDoubleText(double number, std::string& text) {
  std::array<char, sizeof "-1.2345678901234567e-308"> buffer;
  const std::string_view digits(buffer.data(),
                                fmt::format_to(buffer.data(), FMT_COMPILE("{}"), number));
  text += digits;
  const auto is_of_integer = [](char c) { return c == '-' || absl::ascii_isdigit(c); };
  if (std::ranges::all_of(digits, is_of_integer)) text += ".0";
}

}  // namespace reprise
