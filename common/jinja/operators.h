// Python's arithmetic and ordering. Each function throws Error where Python raises.
#pragma once

#include "common/jinja/value.h"

namespace reprise::jinja {

Value Add(const Value& left, const Value& right);
Value Subtract(const Value& left, const Value& right);
Value Multiply(const Value& left, const Value& right);
Value Divide(const Value& left, const Value& right);
Value FloorDivide(const Value& left, const Value& right);
Value Modulo(const Value& left, const Value& right);
Value Power(const Value& left, const Value& right);
Value Negate(const Value& value);

// Jinja's `~`.
Value Concatenate(const Value& left, const Value& right);

bool Equal(const Value& left, const Value& right);
bool NotEqual(const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);
bool LessOrEqual(const Value& left, const Value& right);
bool Greater(const Value& left, const Value& right);
bool GreaterOrEqual(const Value& left, const Value& right);
bool In(const Value& left, const Value& right);
bool NotIn(const Value& left, const Value& right);

}  // namespace reprise::jinja
