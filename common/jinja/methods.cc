// The methods of Python's str, dict and list.
#include <algorithm>

#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/format.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/sequences.h"
#include "common/jinja/strings.h"

namespace reprise::jinja {
namespace {

template <auto function>
Value OnText(const Value& subject, const Arguments& arguments) {
  arguments.RequireNone();
  return function(subject.text());
}

Text TitleLetters(const Text& text) {
  return CapitalizeWords(text, Case::kTitle,
                         [](char32_t code) { return !IsLower(code) && !IsUpper(code); });
}

bool IsLetterOrDigit(char32_t code) { return IsLetter(code) || IsDigit(code); }

template <bool (*is_wanted)(char32_t)>
bool ConsistsOf(const Text& text) {
  Sandbox::SpendBytes(text.size());
  return !text.empty() && DropLeading(text.view(), is_wanted).empty();
}

template <Side side>
Value StripMethod(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.Bind({{"chars", None{}}});
  return Strip(subject.text(), characters, side);
}

template <Side side>
Value SplitMethod(const Value& subject, const Arguments& arguments) {
  const auto [separator, limit] = arguments.Bind({{"sep", None{}}, {"maxsplit", -1}});
  return Split(subject.text(), separator, limit.index(), side);
}

Value SplitLinesMethod(const Value& subject, const Arguments& arguments) {
  const auto [keep_ends] = arguments.Bind({{"keepends", false}});
  return SplitLines(subject.text(), keep_ends.is_true());
}

template <Side side>
Value Partition(const Value& subject, const Arguments& arguments) {
  const auto [separator] = arguments.Bind({{"sep"}});
  const List parts = Split(subject.text(), separator.text(), 1, side);
  if (parts.size() == 1) {
    return side == Side::kLeft ? List::Tuple({subject, Text(), Text()})
                               : List::Tuple({Text(), Text(), subject});
  }
  // The middle is cut from the subject, because its origin may differ from the separator's.
  const size_t at = parts[0].text().size();
  return List::Tuple({parts[0], subject.text().Slice(at, at + separator.text().size()), parts[1]});
}

bool HasAt(Side side, const Text& text, const Text& part) {
  Sandbox::SpendBytes(part.size() + sizeof(Value));
  return side == Side::kLeft ? text.view().starts_with(part.view())
                             : text.view().ends_with(part.view());
}

template <Side side>
Value HasAffix(const Value& subject, const Arguments& arguments) {
  const auto [affix] = arguments.Bind({{"affix"}});
  const auto matches = [&](const Value& part) { return HasAt(side, subject.text(), part.text()); };
  const bool is_tuple = affix.is_list() && affix.list().kind() == List::Kind::kTuple;
  return is_tuple ? std::ranges::any_of(affix.list(), matches) : matches(affix);
}

template <Side side>
Value RemoveAffix(const Value& subject, const Arguments& arguments) {
  const auto [affix] = arguments.Bind({{"affix"}});
  const Text& text = subject.text();
  const size_t size = HasAt(side, text, affix.text()) ? affix.text().size() : 0;
  return side == Side::kLeft ? text.Slice(size, text.size()) : text.Slice(0, text.size() - size);
}

template <Side side>
Value FindPart(const Value& subject, const Arguments& arguments) {
  const auto [part, start, end] = arguments.Bind({{"sub"}, {"start", None{}}, {"end", None{}}});
  const std::string_view whole = subject.text().view();
  const std::string_view searched = GetSlice(subject, start, end, None{}).text().view();
  const size_t at = Find(searched, part.text().view(), side);
  if (at == std::string_view::npos) return -1;
  return CountCharacters(whole.substr(0, searched.data() - whole.data() + at));
}

template <Side side>
Value IndexOfPart(const Value& subject, const Arguments& arguments) {
  Value index = FindPart<side>(subject, arguments);
  if (index.integer() < 0) Fail("the substring is not found");
  return index;
}

Value CountParts(const Value& subject, const Arguments& arguments) {
  const auto [part] = arguments.Bind({{"sub"}});
  if (part.text().empty()) return Length(subject) + 1;
  return Split(subject.text(), part, -1, Side::kLeft).size() - 1;
}

Value ReplaceMethod(const Value& subject, const Arguments& arguments) {
  const auto [from, to, count] = arguments.Bind({{"old"}, {"new"}, {"count", -1}});
  return Replace(subject.text(), from.text(), to.text(), count.index());
}

Value JoinMethod(const Value& subject, const Arguments& arguments) {
  const auto [iterable] = arguments.Bind({{"iterable"}});
  const Value items = Iterate(iterable);
  if (!std::ranges::all_of(items.list(), &Value::is_text)) Fail("can only join strings");
  return Join(items.list(), subject.text());
}

Value FormatMethod(const Value& subject, const Arguments& arguments) {
  return FormatWithBraces(subject.text(), arguments);
}

Value DictGet(const Value& subject, const Arguments& arguments) {
  const auto [key, fallback] = arguments.Bind({{"key"}, {"default", None{}}});
  const Value* value = subject.dict().Find(key);
  return value != nullptr ? *value : fallback;
}

Value DictItems(const Value& subject) { return subject.dict().Items(); }

Value DictValues(const Value& subject) {
  List values(List::Kind::kValues);
  for (const Dict::Entry& entry : subject.dict()) values.Append(entry.value);
  return values;
}

Value IndexOfItem(const Value& subject, const Arguments& arguments) {
  const auto [item] = arguments.Bind({{"value"}});
  const auto found = std::find(subject.list().begin(), subject.list().end(), item);
  if (found == subject.list().end()) Fail("the item is not in the list");
  return found - subject.list().begin();
}

Value CountItems(const Value& subject, const Arguments& arguments) {
  const auto [item] = arguments.Bind({{"value"}});
  return std::count(subject.list().begin(), subject.list().end(), item);
}

// Nothing can tell an immutable value from its copy.
Value Itself(const Value& subject) { return subject; }

Value RefuseChange(const Value& subject, const Arguments& /*arguments*/) {
  Fail("a template cannot change a {}", subject.type_name());
}

constexpr NamedBuiltin kTextMethods[] = {
    {"capitalize", OnText<Capitalize>},
    {"count", CountParts},
    {"endswith", HasAffix<Side::kRight>},
    {"find", FindPart<Side::kLeft>},
    {"format", FormatMethod},
    {"index", IndexOfPart<Side::kLeft>},
    {"isalnum", OnText<ConsistsOf<IsLetterOrDigit>>},
    {"isalpha", OnText<ConsistsOf<IsLetter>>},
    {"isdigit", OnText<ConsistsOf<IsDigit>>},
    {"islower", OnText<IsAllLower>},
    {"isspace", OnText<ConsistsOf<IsSpace>>},
    {"isupper", OnText<IsAllUpper>},
    {"join", JoinMethod},
    {"lower", OnText<Lower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"partition", Partition<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", FindPart<Side::kRight>},
    {"rindex", IndexOfPart<Side::kRight>},
    {"rpartition", Partition<Side::kRight>},
    {"rsplit", SplitMethod<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffix<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", OnText<TitleLetters>},
    {"upper", OnText<Upper>},
};

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", WithoutArguments<Itself>},
    {"get", DictGet},
    {"items", WithoutArguments<DictItems>},
    {"keys", WithoutArguments<Iterate>},
    {"pop", RefuseChange},
    {"update", RefuseChange},
    {"values", WithoutArguments<DictValues>},
};

constexpr NamedBuiltin kListMethods[] = {
    {"append", RefuseChange}, {"copy", WithoutArguments<Itself>},
    {"count", CountItems},    {"extend", RefuseChange},
    {"index", IndexOfItem},   {"pop", RefuseChange},
};

}  // namespace

Builtin FindMethod(const Value& subject, std::string_view name) {
  if (subject.is_dict()) return FindIn(kDictMethods, name);
  if (subject.is_text()) return FindIn(kTextMethods, name);
  return subject.is_list() && subject.list().is_indexable() ? FindIn(kListMethods, name) : nullptr;
}

}  // namespace reprise::jinja
