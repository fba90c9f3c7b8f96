// Filters that take their subject as a sequence.
#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/operators.h"
#include "common/jinja/print.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/sequences.h"
#include "common/jinja/strings.h"

namespace reprise::jinja {
namespace {

// Follows an attribute path such as "function.name" or "calls.0". None is the item itself.
Value Follow(Value item, const Value& path, const Value& fallback = None{}) {
  if (path.is_none()) return item;
  if (!path.is_text()) return GetItem(item, path);
  for (const Value& part : Split(path.text(), Text::Borrow("."), -1, Side::kLeft)) {
    const std::optional<size_t> index = ReadIndex(part.text().view());
    item = GetItem(item, index ? Value(*index) : part);
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
  }
  return item;
}

// What items are compared by.
List KeysOf(const List& items, const Value& path, const Value& case_sensitive) {
  List keys;
  for (const Value& item : items) {
    Value key = Follow(item, path);
    keys.Append(key.is_text() && !case_sensitive.is_true() ? Lower(key.text()) : std::move(key));
  }
  return keys;
}

List SortedBy(const List& items, const List& keys, bool reverse) {
  std::vector<int64_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t left, int64_t right) {
    return reverse ? Less(keys[right], keys[left]) : Less(keys[left], keys[right]);
  });
  List sorted;
  for (const int64_t position : order) sorted.Append(items[position]);
  return sorted;
}

Value Sort(const Value& subject, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.Bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None{}}});
  const Value items = Iterate(subject);
  return SortedBy(items.list(), KeysOf(items.list(), path, case_sensitive), reverse.is_true());
}

Value SortDict(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.Bind({{"case_sensitive", false}, {"by", Text::Borrow("key")}, {"reverse", false}});
  const bool by_key = by.text().view() == "key";
  if (!by_key && by.text().view() != "value") Fail("cannot sort by '{}'", by.text().view());
  const List items = subject.dict().Items();
  return SortedBy(items, KeysOf(items, by_key ? 0 : 1, case_sensitive), reverse.is_true());
}

template <bool greatest>
Value Extreme(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] =
      arguments.Bind({{"case_sensitive", false}, {"attribute", None{}}});
  const Value items = Iterate(subject);
  const List keys = KeysOf(items.list(), path, case_sensitive);
  if (keys.size() == 0) return Undefined{};
  const auto best = greatest ? std::max_element(keys.begin(), keys.end(), Less)
                             : std::min_element(keys.begin(), keys.end(), Less);
  return items.list()[best - keys.begin()];
}

Value Unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] =
      arguments.Bind({{"case_sensitive", false}, {"attribute", None{}}});
  const Value items = Iterate(subject);
  const List keys = KeysOf(items.list(), path, case_sensitive);
  Dict seen;
  List unique(List::Kind::kGenerator);
  for (int64_t i = 0; i < keys.size(); ++i) {
    seen.Set(keys[i], None{});
    if (seen.size() > unique.size()) unique.Append(items.list()[i]);
  }
  return unique;
}

Value Map(const Value& subject, const Arguments& arguments) {
  List mapped(List::Kind::kGenerator);
  if (!subject.is_true()) return mapped;
  const Value items = Iterate(subject);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.Bind({{"attribute"}, {"default", None{}}});
    for (const Value& item : items.list()) mapped.Append(Follow(item, path, fallback));
    return mapped;
  }
  const Sandbox::Level level;
  Arguments rest = arguments;
  const Builtin filter = GetFilter(rest.Shift().text().view());
  for (const Value& item : items.list()) mapped.Append(filter(item, rest));
  return mapped;
}

template <bool wanted, bool by_attribute>
Value Select(const Value& subject, const Arguments& arguments) {
  List selected(List::Kind::kGenerator);
  if (!subject.is_true()) return selected;
  Arguments rest = arguments;
  const Value path = by_attribute ? rest.Shift() : None{};
  const Builtin test = rest.positional.empty() ? nullptr : GetTest(rest.Shift().text().view());
  const Value items = Iterate(subject);
  Sandbox::Spend(items.list().size());
  for (const Value& item : items.list()) {
    const Value tested = Follow(item, path);
    if ((test == nullptr ? tested : test(tested, rest)).is_true() == wanted) selected.Append(item);
  }
  return selected;
}

Value JoinItems(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.Bind({{"d", Text()}, {"attribute", None{}}});
  return Join(KeysOf(Iterate(subject).list(), path, /*case_sensitive=*/true), ToText(separator));
}

Value Sum(const Value& subject, const Arguments& arguments) {
  auto [path, sum] = arguments.Bind({{"attribute", None{}}, {"start", 0}});
  for (const Value& term : KeysOf(Iterate(subject).list(), path, /*case_sensitive=*/true)) {
    sum = Add(sum, term);
  }
  return sum;
}

template <int index>
Value ItemAtEnd(const Value& subject) {
  if (subject.is_text()) return GetItem(subject, index);
  const Value items = Iterate(subject);
  const int64_t size = items.list().size();
  return size == 0 ? Value() : items.list()[index < 0 ? size + index : index];
}

Value Reverse(const Value& subject) {
  if (subject.is_text()) return GetSlice(subject, None{}, None{}, -1);
  // Python cannot reverse a generator lazily, so Jinja makes it a list.
  const bool is_generator = subject.is_list() && subject.list().kind() == List::Kind::kGenerator;
  return Reversed(Iterate(subject).list(),
                  is_generator ? List::Kind::kList : List::Kind::kGenerator);
}

Value ToList(const Value& subject) { return Iterate(subject).list().WithKind(List::Kind::kList); }

Value ToItems(const Value& subject) {
  if (subject.is_undefined()) return List(List::Kind::kGenerator);
  return subject.dict().Items().WithKind(List::Kind::kGenerator);
}

constexpr NamedBuiltin kListFilters[] = {
    {"count", WithoutArguments<Length>},
    {"dictsort", SortDict},
    {"first", WithoutArguments<ItemAtEnd<0>>},
    {"items", WithoutArguments<ToItems>},
    {"join", JoinItems},
    {"last", WithoutArguments<ItemAtEnd<-1>>},
    {"length", WithoutArguments<Length>},
    {"list", WithoutArguments<ToList>},
    {"map", Map},
    {"max", Extreme</*greatest=*/true>},
    {"min", Extreme</*greatest=*/false>},
    {"reject", Select</*wanted=*/false, /*by_attribute=*/false>},
    {"rejectattr", Select</*wanted=*/false, /*by_attribute=*/true>},
    {"reverse", WithoutArguments<Reverse>},
    {"select", Select</*wanted=*/true, /*by_attribute=*/false>},
    {"selectattr", Select</*wanted=*/true, /*by_attribute=*/true>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindListFilter(std::string_view name) { return FindIn(kListFilters, name); }

}  // namespace reprise::jinja
