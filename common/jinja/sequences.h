// Looking inside values, by the rules of Jinja's sandbox.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/jinja/value.h"

namespace reprise::jinja {

// `owner.name` prefers a method to an item, and `owner[key]` an item to a method. Either is
// undefined if there is neither. `name` must outlive the result.
Value GetAttribute(const Value& owner, std::string_view name);
Value GetItem(const Value& owner, const Value& key);

// `owner[start:stop:step]`, where any of the three may be None.
Value GetSlice(const Value& owner, const Value& start, const Value& stop, const Value& step);

// A value whose list() is what a loop over `iterable` visits.
Value Iterate(const Value& iterable);

int64_t Length(const Value& value);
bool Contains(const Value& container, const Value& item);
List Reversed(const List& items, List::Kind kind);

}  // namespace reprise::jinja
