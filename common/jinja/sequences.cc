#include "common/jinja/sequences.h"

#include <algorithm>
#include <optional>

#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/object.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/strings.h"
#include "common/jinja/unicode.h"

namespace reprise::jinja {
namespace {

std::optional<Value> FindAttribute(const Value& owner, std::string_view name) {
  if (owner.is_object()) return owner.object().Attribute(name);
  const Builtin method = FindMethod(owner, name);
  if (method == nullptr) return std::nullopt;
  return MakeFunction(
      [owner, method](const Arguments& arguments) { return method(owner, arguments); });
}

Value CharacterAt(const Text& text, int64_t index) {
  const size_t begin = ByteOffset(text.view(), index);
  const bool is_before_start = begin == 0 && index < 0 && -index > CountCharacters(text.view());
  if (begin == text.size() || is_before_start) return Undefined{};
  return text.Slice(FirstCharacter(text.view().substr(begin)));
}

Value ItemAt(const List& items, int64_t index) {
  if (index < 0) index += items.size();
  if (!items.is_indexable() || index < 0 || index >= items.size()) return Undefined{};
  return items[index];
}

List SliceOf(const List& items, const Value& start, const Value& stop, int64_t step) {
  // Going backwards, the bounds run from the last item down to one before the first.
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = items.size() + low;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.index() + (bound.index() < 0 ? items.size() : 0), low, high);
  };
  const int64_t end = resolve(stop, step > 0 ? high : low);
  List slice(items.kind());
  for (int64_t i = resolve(start, step > 0 ? low : high); step > 0 ? i < end : i > end; i += step) {
    slice.Append(items[i]);
  }
  return slice;
}

}  // namespace

Value GetAttribute(const Value& owner, std::string_view name) {
  owner.RequireDefined();
  if (std::optional<Value> attribute = FindAttribute(owner, name)) return *std::move(attribute);
  const Value* item = owner.is_dict() ? owner.dict().Find(name) : nullptr;
  return item != nullptr ? *item : Undefined{name};
}

Value GetItem(const Value& owner, const Value& key) {
  owner.RequireDefined();
  if (const Value* item = owner.is_dict() ? owner.dict().Find(key) : nullptr) return *item;
  if (key.is_integer() && owner.is_list()) return ItemAt(owner.list(), key.index());
  if (key.is_integer() && owner.is_text()) return CharacterAt(owner.text(), key.index());
  if (key.is_text()) return FindAttribute(owner, key.text().view()).value_or(Undefined{});
  return Undefined{};
}

Value GetSlice(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is_none() ? 1 : step.index();
  if (stride == 0) Fail("a slice's step is zero");
  if (!owner.is_text()) {
    if (!owner.list().is_indexable()) Fail("cannot slice a {}", owner.type_name());
    return SliceOf(owner.list(), start, stop, stride);
  }
  const Text& text = owner.text();
  if (stride != 1) return Join(SliceOf(Characters(text), start, stop, stride), Text());
  const size_t begin = start.is_none() ? 0 : ByteOffset(text.view(), start.index());
  const size_t end = stop.is_none() ? text.size() : ByteOffset(text.view(), stop.index());
  return text.Slice(begin, std::max(begin, end));
}

Value Iterate(const Value& iterable) {
  if (iterable.is_list()) return iterable;
  if (iterable.is_text()) return Characters(iterable.text());
  if (iterable.is_undefined()) return List();
  if (!iterable.is_dict()) Fail("cannot iterate over {}", iterable.type_name());
  List keys(List::Kind::kKeys);
  for (const Dict::Entry& entry : iterable.dict()) keys.Append(entry.key);
  return keys;
}

int64_t Length(const Value& value) {
  if (value.is_text()) return CountCharacters(value.text().view());
  if (value.is_dict()) return value.dict().size();
  if (value.is_undefined()) return 0;
  if (value.is_list() && value.list().kind() != List::Kind::kGenerator) return value.list().size();
  Fail("{} has no length", value.type_name());
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_text()) {
    return Find(container.text().view(), item.text().view()) != std::string_view::npos;
  }
  if (container.is_dict()) return container.dict().Find(item) != nullptr;
  const Value items = Iterate(container);
  return std::find(items.list().begin(), items.list().end(), item) != items.list().end();
}

List Reversed(const List& items, List::Kind kind) {
  List reversed(kind);
  for (int64_t i = items.size() - 1; i >= 0; --i) reversed.Append(items[i]);
  return reversed;
}

}  // namespace reprise::jinja
