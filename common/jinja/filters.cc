// Filters on strings and numbers, and on any value.
#include <cmath>
#include <string>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/format.h"
#include "common/jinja/operators.h"
#include "common/jinja/print.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/strings.h"

namespace reprise::jinja {
namespace {

template <Text (*function)(const Text&)>
Value OnPrinted(const Value& subject, const Arguments& arguments) {
  arguments.RequireNone();
  return function(ToText(subject));
}

Text MarkSafe(const Text& text) { return text.AsMarkup(); }

// Unlike str.title(), this leaves the letter after an apostrophe or a digit small.
Text TitleWords(const Text& text) {
  return CapitalizeWords(text, Case::kUpper, [](char32_t code) {
    return IsSpace(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  });
}

// A width is a number of spaces, or the indentation itself.
Text Indentation(const Value& width) {
  return width.is_text() ? width.text() : Multiply(Text::Borrow(" "), width).text();
}

Value Indent(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.Bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Text indentation = Indentation(width);
  const List lines = SplitLines(subject.text() + Text::Borrow("\n"), /*keep_ends=*/false);
  TextBuilder out;
  for (int64_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.Append("\n");
    if (i == 0 ? first.is_true() : blank.is_true() || lines[i].is_true()) out.Append(indentation);
    out.Append(lines[i].text());
  }
  return std::move(out).Build();
}

Value Trim(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.Bind({{"chars", None{}}});
  return Strip(ToText(subject), characters, Side::kBoth);
}

Value ReplacePrinted(const Value& subject, const Arguments& arguments) {
  const auto [from, to, count] = arguments.Bind({{"old"}, {"new"}, {"count", None{}}});
  return Replace(ToText(subject), ToText(from), ToText(to), count.is_none() ? -1 : count.index());
}

Value FormatPrinted(const Value& subject, const Arguments& arguments) {
  if (arguments.named.size() > 0) Fail("`format` takes no named arguments");
  List values(List::Kind::kTuple);
  for (const Value& value : arguments.positional) values.Append(value);
  return FormatWithPercent(ToText(subject), std::move(values));
}

// This is transformers' filter, which replaces Jinja's and does not escape for HTML.
Value WriteJson(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] = arguments.Bind(
      {{"ensure_ascii", false}, {"indent", None{}}, {"separators", None{}}, {"sort_keys", false}});
  JsonStyle style{.ascii_only = ensure_ascii.is_true(), .sort_keys = sort_keys.is_true()};
  if (!indent.is_none()) {
    style.indent = Indentation(indent);
    style.item_separator = Text::Borrow(",");
  }
  if (!separators.is_none()) {
    if (separators.list().size() != 2) Fail("`separators` is not a pair");
    style.item_separator = separators.list()[0].text();
    style.key_separator = separators.list()[1].text();
  }
  return ToJson(subject, style);
}

Value Default(const Value& subject, const Arguments& arguments) {
  const auto [fallback, boolean] = arguments.Bind({{"default_value", Text()}, {"boolean", false}});
  return subject.is_undefined() || (boolean.is_true() && !subject.is_true()) ? fallback : subject;
}

// Python lets one underscore stand between two digits.
std::string WithoutDigitSeparators(std::string_view text) {
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_separator = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                              absl::ascii_isdigit(text[i - 1]) && absl::ascii_isdigit(text[i + 1]);
    if (!is_separator) digits += text[i];
  }
  return digits;
}

std::optional<double> ReadNumber(const Value& value) {
  value.RequireDefined();
  if (value.is_number()) return value.number();
  if (!value.is_text()) return std::nullopt;
  Sandbox::SpendBytes(value.text().size());
  double number = 0;
  const std::string digits = WithoutDigitSeparators(value.text().view());
  // Unlike Python, Abseil also reads "0x1A" and "nan(1)".
  if (digits.find_first_of("xX(") != std::string::npos) return std::nullopt;
  return absl::SimpleAtod(digits, &number) ? std::optional(number) : std::nullopt;
}

Value ToFloat(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind({{"default", 0.0}});
  const std::optional<double> number = ReadNumber(subject);
  return number ? Value(*number) : fallback;
}

Value ToInteger(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind({{"default", 0}});
  if (subject.is_integer()) return subject.integer();
  const std::optional<double> number = ReadNumber(subject);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p126) Fail("an integer is too large");
  absl::int128 exact = 0;
  if (subject.is_text() &&
      absl::SimpleAtoi(WithoutDigitSeparators(subject.text().view()), &exact)) {
    return static_cast<Integer>(exact);
  }
  return static_cast<Integer>(*number);
}

Value Absolute(const Value& subject) {
  if (std::signbit(subject.number())) return Negate(subject);
  return subject.is_bool() ? Value(subject.integer()) : subject;
}

Value Round(const Value& subject, const Arguments& arguments) {
  const auto [precision, method] =
      arguments.Bind({{"precision", 0}, {"method", Text::Borrow("common")}});
  const int64_t digits = precision.index();
  if (digits < 0 || digits > 20) Fail("cannot round to {} digits", digits);
  if (method.text().view() == "common") {
    if (subject.is_integer()) return subject.integer();
    // Rounding the exact decimal expansion is what Python does; scaling by 10^digits is not.
    return *ReadNumber(Text::Copy(fmt::format("{:.{}f}", subject.number(), digits)));
  }
  const double scale = Power(10, precision).number();
  // Python rounds to an integer here, which has no negative zero.
  if (method.text().view() == "ceil") return (std::ceil(subject.number() * scale) + 0.0) / scale;
  if (method.text().view() == "floor") return (std::floor(subject.number() * scale) + 0.0) / scale;
  Fail("there is no rounding method '{}'", method.text().view());
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", WithoutArguments<Absolute>},
    {"capitalize", OnPrinted<Capitalize>},
    {"d", Default},
    {"default", Default},
    {"e", OnPrinted<EscapeMarkup>},
    {"escape", OnPrinted<EscapeMarkup>},
    {"float", ToFloat},
    {"format", FormatPrinted},
    {"indent", Indent},
    {"int", ToInteger},
    {"lower", OnPrinted<Lower>},
    {"replace", ReplacePrinted},
    {"round", Round},
    {"safe", OnPrinted<MarkSafe>},
    {"string", WithoutArguments<ToText>},
    {"title", OnPrinted<TitleWords>},
    {"tojson", WriteJson},
    {"trim", Trim},
    {"upper", OnPrinted<Upper>},
};

}  // namespace

Builtin GetFilter(std::string_view name) {
  if (const Builtin filter = FindIn(kFilters, name)) return filter;
  if (const Builtin filter = FindListFilter(name)) return filter;
  Fail("the filter '{}' is not supported", name);
}

}  // namespace reprise::jinja
