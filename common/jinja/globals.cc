// Jinja's global functions, and the two that transformers adds.
#include <array>
#include <ctime>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/print.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/sequences.h"

namespace reprise::jinja {
namespace {

// The bound of Jinja's own sandbox.
constexpr int64_t kLongestRange = 100'000;

Value MakeRange(const Arguments& arguments) {
  auto [start, stop, step] = arguments.Bind({{"start"}, {"stop", None{}}, {"step", 1}});
  if (stop.is_none()) stop = std::exchange(start, 0);
  const Integer stride = step.integer();
  if (stride == 0) Fail("a range's step is zero");
  List range(List::Kind::kRange);
  for (Integer i = start.integer(); stride > 0 ? i < stop.integer() : i > stop.integer();
       i += stride) {
    if (range.size() == kLongestRange) Fail("a range has more than {} items", kLongestRange);
    range.Append(i);
  }
  return range;
}

// Python's dict(): at most one dict or sequence of pairs, then named arguments.
Dict CollectDict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) Fail("expected at most one positional argument");
  Dict dict;
  for (const Value& source : arguments.positional) {
    const Value pairs = source.is_dict() ? source.dict().Items() : Iterate(source);
    for (const Value& pair : pairs.list()) {
      if (pair.list().size() != 2) Fail("expected a pair, not {} items", pair.list().size());
      dict.Set(pair.list()[0], pair.list()[1]);
    }
  }
  for (const Dict::Entry& entry : arguments.named) dict.Set(entry.key, entry.value);
  return dict;
}

Value MakeNamespace(const Arguments& arguments) {
  return Sandbox::Make<Namespace>(CollectDict(arguments));
}

// A function that gives nothing when first called, and the separator from then on.
Value MakeJoiner(const Arguments& arguments) {
  const auto bound = arguments.Bind({{"sep", Text::Borrow(", ")}});
  return MakeFunction([separator = bound[0], next = Value(Text())](const Arguments& none) mutable {
    none.RequireNone();
    return std::exchange(next, separator);
  });
}

Value RaiseException(const Arguments& arguments) {
  const auto [message] = arguments.Bind({{"message"}});
  Fail("{}", ToText(message).view());
}

// The C library would fill these in from the machine's time zone, and replicas could disagree.
void RefuseZoneFields(std::string_view format) {
  for (size_t at = format.find('%'); at != std::string_view::npos; at = format.find('%', at + 1)) {
    at = format.find_first_not_of("_-+^#0123456789EO", at + 1);
    if (at == std::string_view::npos) return;
    if (format[at] == 's' || format[at] == 'z' || format[at] == 'Z') {
      Fail("the date format '%{}' needs a time zone, and is not supported", format[at]);
    }
  }
}

Value FormatDay(absl::CivilDay day, const Arguments& arguments) {
  const auto [format] = arguments.Bind({{"format"}});
  const std::tm midnight =
      absl::ToTM(absl::FromCivil(day, absl::UTCTimeZone()), absl::UTCTimeZone());
  TextBuilder out;
  format.text().ForEachRun([&](std::string_view run, Origin origin) {
    Sandbox::SpendBytes(run.size());
    RefuseZoneFields(run);
    std::array<char, 1024> buffer{};
    const size_t size =
        std::strftime(buffer.data(), buffer.size(), std::string(run).c_str(), &midnight);
    if (size == 0) Fail("the date format gives no text, or too much");
    out.Append(std::string_view(buffer.data(), size), origin);
  });
  return std::move(out).Build();
}

}  // namespace

Dict MakeGlobals(const std::function<absl::CivilDay()>& today) {
  Dict globals;
  globals.Set("dict", MakeFunction(CollectDict));
  globals.Set("joiner", MakeFunction(MakeJoiner));
  globals.Set("namespace", MakeFunction(MakeNamespace));
  globals.Set("raise_exception", MakeFunction(RaiseException));
  globals.Set("range", MakeFunction(MakeRange));
  globals.Set("strftime_now", MakeFunction([today](const Arguments& arguments) {
                return FormatDay(today(), arguments);
              }));
  return globals;
}

}  // namespace reprise::jinja
