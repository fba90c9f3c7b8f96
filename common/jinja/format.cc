#include "common/jinja/format.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "common/jinja/error.h"
#include "common/jinja/print.h"
#include "common/jinja/strings.h"
#include "common/jinja/unicode.h"

namespace reprise::jinja {
namespace {

constexpr size_t kNoMatch = std::string_view::npos;

// Removes up to `most` leading characters that are in `set`, and says whether there were any.
bool Skip(std::string_view& text, std::string_view set, size_t most) {
  const size_t count = std::min({text.find_first_not_of(set), text.size(), most});
  text.remove_prefix(count);
  return count > 0;
}

// `spec` is [+][width][.precision]type, in which subset printf, Python and fmt all agree.
Text FormatNumber(std::string_view spec, const Value& value) {
  std::string_view type = spec;
  Skip(type, "+", 1);
  const bool is_padded_with_zeros = Skip(type, "0", 1);
  const bool has_width = !type.starts_with('0') && Skip(type, "0123456789", 2);
  const bool has_precision = type.size() > 2 && Skip(type, ".", 1) && Skip(type, "0123456789", 2);
  const std::string pattern = fmt::format("{{:{}}}", spec);
  if (has_width || !is_padded_with_zeros) {
    if ((type == "d" || type == "x") && spec.find('.') == kNoMatch) {
      return Text::Copy(fmt::format(fmt::runtime(pattern), value.integer()));
    }
    if ((type == "e" || type == "f") && (has_precision || spec.find('.') == kNoMatch)) {
      return Text::Copy(fmt::format(fmt::runtime(pattern), value.number()));
    }
  }
  Fail("the format '{}' is not supported", spec);
}

Text Convert(std::string_view spec, const Value& value) {
  if (spec == "s") return ToText(value);
  return spec == "r" ? ToRepr(value) : FormatNumber(spec, value);
}

const Value& FieldValue(std::string_view name, const Arguments& arguments, size_t& next_position) {
  if (const Value* named = arguments.named.Find(name)) return *named;
  const std::optional<size_t> position = name.empty() ? next_position++ : ReadIndex(name);
  if (!position || *position >= arguments.positional.size()) {
    Fail("there is no argument for the field '{{{}}}'", name);
  }
  return arguments.positional[*position];
}

}  // namespace

Text FormatWithPercent(const Text& pattern, const Value& values) {
  const bool is_tuple = values.is_list() && values.list().kind() == List::Kind::kTuple;
  const Value operands = is_tuple ? values : List::Tuple({values});
  int64_t used = 0;
  TextBuilder out;
  std::string_view rest = pattern.view();
  for (size_t at = rest.find('%'); at != kNoMatch; at = rest.find('%')) {
    out.Append(pattern.Slice(rest.substr(0, at)));
    rest.remove_prefix(at + 1);
    const size_t type_at = rest.find_first_not_of("+.0123456789");
    if (type_at == kNoMatch) Fail("a format is incomplete");
    const std::string_view spec =
        rest.substr(0, type_at + FirstCharacter(rest.substr(type_at)).size());
    rest.remove_prefix(spec.size());
    if (spec != "%" && used == operands.list().size()) Fail("too few values to format");
    out.Append(spec == "%" ? pattern.Slice(spec) : Convert(spec, operands.list()[used++]));
  }
  if (used < operands.list().size()) Fail("too many values to format");
  out.Append(pattern.Slice(rest));
  return std::move(out).Build();
}

Text FormatWithBraces(const Text& pattern, const Arguments& arguments) {
  size_t next_position = 0;
  TextBuilder out;
  std::string_view rest = pattern.view();
  for (size_t at = rest.find_first_of("{}"); at != kNoMatch; at = rest.find_first_of("{}")) {
    const bool is_doubled = at + 1 < rest.size() && rest[at + 1] == rest[at];
    out.Append(pattern.Slice(rest.substr(0, is_doubled ? at + 1 : at)));
    const size_t close = is_doubled ? at + 1 : rest.find('}', at);
    if (close == kNoMatch || close == at) Fail("a format has an unmatched brace");
    if (!is_doubled) {
      const std::string_view field = rest.substr(at + 1, close - at - 1);
      const std::string_view name = field.substr(0, field.find_first_of(":!"));
      const Value& value = FieldValue(name, arguments, next_position);
      out.Append(Convert(name == field ? "s" : field.substr(name.size() + 1), value));
    }
    rest.remove_prefix(close + 1);
  }
  out.Append(pattern.Slice(rest));
  return std::move(out).Build();
}

}  // namespace reprise::jinja
