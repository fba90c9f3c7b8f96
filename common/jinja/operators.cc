#include "common/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <utility>

#include "common/jinja/error.h"
#include "common/jinja/format.h"
#include "common/jinja/print.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/sequences.h"
#include "common/jinja/strings.h"

namespace reprise::jinja {
namespace {

[[noreturn]] void FailOperands(std::string_view verb, const Value& left, const Value& right) {
  left.RequireDefined();
  right.RequireDefined();
  Fail("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

bool AreIntegers(const Value& left, const Value& right) {
  return left.is_integer() && right.is_integer();
}

bool IsListOrTuple(const Value& value) {
  return value.is_list() && value.list().kind() <= List::Kind::kTuple;
}

bool AreLikeLists(const Value& left, const Value& right) {
  return IsListOrTuple(left) && right.is_list() && left.list().kind() == right.list().kind();
}

Integer Checked(Integer value, bool has_overflowed = false) {
  if (has_overflowed || value >= kIntegerBound || value <= -kIntegerBound) {
    Fail("an integer is too large");
  }
  return value;
}

Integer CheckedProduct(Integer left, Integer right) {
  Integer product = 0;
  const bool has_overflowed = __builtin_mul_overflow(left, right, &product);
  return Checked(product, has_overflowed);
}

Value Repeat(const Value& sequence, int64_t times) {
  Sandbox::Spend(std::max<int64_t>(times, 0));
  if (sequence.is_text()) {
    TextBuilder out;
    for (; times > 0; --times) out.Append(sequence.text());
    return std::move(out).Build();
  }
  List out(sequence.list().kind());
  for (; times > 0; --times) {
    for (const Value& item : sequence.list()) out.Append(item);
  }
  return out;
}

// The quotient rounded down, and a remainder that has the divisor's sign.
std::pair<Value, Value> DivMod(const Value& left, const Value& right) {
  if (right.number() == 0) Fail("division by zero");
  if (AreIntegers(left, right)) {
    const Integer divisor = right.integer();
    Integer remainder = left.integer() % divisor;
    if (remainder != 0 && (remainder < 0) != (divisor < 0)) remainder += divisor;
    return {(left.integer() - remainder) / divisor, remainder};
  }
  const double divisor = right.number();
  double remainder = std::fmod(left.number(), divisor);
  if (remainder != 0 && (remainder < 0) != (divisor < 0)) remainder += divisor;
  const double quotient = std::round((left.number() - remainder) / divisor);
  return {std::copysign(quotient, left.number() / divisor), std::copysign(remainder, divisor)};
}

std::partial_ordering Compare(const Value& left, const Value& right) {
  Sandbox::Spend(1);
  if (AreIntegers(left, right)) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_text() && right.is_text()) {
    // UTF-8 sorts as its code points do.
    Sandbox::SpendBytes(std::min(left.text().size(), right.text().size()));
    return left.text().view() <=> right.text().view();
  }
  if (!AreLikeLists(left, right)) FailOperands("order", left, right);
  const List& first = left.list();
  const List& second = right.list();
  const auto [a, b] = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  if (a == first.end() || b == second.end()) return first.size() <=> second.size();
  return Compare(*a, *b);
}

}  // namespace

Value Add(const Value& left, const Value& right) {
  if (left.is_text() && right.is_text()) {
    if (!left.text().is_markup() && !right.text().is_markup()) return left.text() + right.text();
    return (EscapeMarkup(left.text()) + EscapeMarkup(right.text())).AsMarkup();
  }
  if (AreIntegers(left, right)) return Checked(left.integer() + right.integer());
  if (left.is_number() && right.is_number()) return left.number() + right.number();
  if (!AreLikeLists(left, right)) FailOperands("add", left, right);
  List sum = left.list().WithKind(left.list().kind());
  for (const Value& item : right.list()) sum.Append(item);
  return sum;
}

Value Subtract(const Value& left, const Value& right) {
  if (AreIntegers(left, right)) return Checked(left.integer() - right.integer());
  return left.number() - right.number();
}

Value Multiply(const Value& left, const Value& right) {
  if (AreIntegers(left, right)) return CheckedProduct(left.integer(), right.integer());
  if (left.is_number() && right.is_number()) return left.number() * right.number();
  if (left.is_text() || IsListOrTuple(left)) return Repeat(left, right.index());
  if (right.is_text() || IsListOrTuple(right)) return Repeat(right, left.index());
  FailOperands("multiply", left, right);
}

Value Divide(const Value& left, const Value& right) {
  if (right.number() == 0) Fail("division by zero");
  return left.number() / right.number();
}

Value FloorDivide(const Value& left, const Value& right) { return DivMod(left, right).first; }

Value Modulo(const Value& left, const Value& right) {
  if (left.is_text()) return FormatWithPercent(left.text(), right);
  return DivMod(left, right).second;
}

Value Power(const Value& left, const Value& right) {
  if (left.number() == 0 && right.number() < 0) Fail("division by zero");
  if (!AreIntegers(left, right) || right.integer() < 0) {
    return std::pow(left.number(), right.number());
  }
  Sandbox::Spend(right.index());
  Integer power = 1;
  for (int64_t i = right.index(); i > 0; --i) power = CheckedProduct(power, left.integer());
  return power;
}

Value Negate(const Value& value) {
  return value.is_integer() ? Value(-value.integer()) : Value(-value.number());
}

Value Concatenate(const Value& left, const Value& right) {
  return ToText(left).AsMarkup(false) + ToText(right);
}

bool Equal(const Value& left, const Value& right) { return left == right; }
bool NotEqual(const Value& left, const Value& right) { return left != right; }
bool Less(const Value& left, const Value& right) { return std::is_lt(Compare(left, right)); }
bool LessOrEqual(const Value& left, const Value& right) {
  return std::is_lteq(Compare(left, right));
}
bool Greater(const Value& left, const Value& right) { return Less(right, left); }
bool GreaterOrEqual(const Value& left, const Value& right) { return LessOrEqual(right, left); }
bool In(const Value& left, const Value& right) { return Contains(right, left); }
bool NotIn(const Value& left, const Value& right) { return !In(left, right); }

}  // namespace reprise::jinja
