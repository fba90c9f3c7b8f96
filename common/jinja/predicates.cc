// Jinja's tests: what follows `is`.
#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/operators.h"
#include "common/jinja/print.h"
#include "common/jinja/strings.h"

namespace reprise::jinja {
namespace {

template <bool (*relation)(const Value&, const Value&)>
Value AgainstArgument(const Value& subject, const Arguments& arguments) {
  const auto [other] = arguments.Bind({{"other"}});
  return relation(subject, other);
}

bool IsDefined(const Value& value) { return !value.is_undefined(); }
bool IsTrue(const Value& value) { return value.is_bool() && value.is_true(); }
bool IsFalse(const Value& value) { return value.is_bool() && !value.is_true(); }
bool IsProperInteger(const Value& value) { return value.is_integer() && !value.is_bool(); }
bool IsEven(const Value& value) { return Modulo(value, 2) == 0; }
bool IsOdd(const Value& value) { return Modulo(value, 2) == 1; }
bool IsLowerCase(const Value& value) { return IsAllLower(ToText(value)); }
bool IsUpperCase(const Value& value) { return IsAllUpper(ToText(value)); }

// Jinja's Undefined has the methods of a sequence and of a function, so it passes for both.

bool IsIterable(const Value& value) {
  return value.is_text() || value.is_list() || value.is_dict() || value.is_undefined();
}

bool IsSequence(const Value& value) {
  return value.is_list() ? value.list().is_indexable() : IsIterable(value);
}

bool IsCallable(const Value& value) {
  return value.is_undefined() || (value.is_object() && value.object().is_callable());
}

bool IsDivisibleBy(const Value& left, const Value& right) { return Modulo(left, right) == 0; }

bool IsSameAs(const Value& left, const Value& right) {
  if (left.type_name() != right.type_name()) return false;
  if (left.is_list()) return &left.list() == &right.list();
  if (left.is_dict()) return &left.dict() == &right.dict();
  return !left.is_undefined() && left == right;
}

constexpr NamedBuiltin kTests[] = {
    {"boolean", WithoutArguments<&Value::is_bool>},
    {"callable", WithoutArguments<IsCallable>},
    {"defined", WithoutArguments<IsDefined>},
    {"divisibleby", AgainstArgument<IsDivisibleBy>},
    {"eq", AgainstArgument<Equal>},
    {"equalto", AgainstArgument<Equal>},
    {"even", WithoutArguments<IsEven>},
    {"false", WithoutArguments<IsFalse>},
    {"float", WithoutArguments<&Value::is_float>},
    {"ge", AgainstArgument<GreaterOrEqual>},
    {"greaterthan", AgainstArgument<Greater>},
    {"gt", AgainstArgument<Greater>},
    {"in", AgainstArgument<In>},
    {"integer", WithoutArguments<IsProperInteger>},
    {"iterable", WithoutArguments<IsIterable>},
    {"le", AgainstArgument<LessOrEqual>},
    {"lessthan", AgainstArgument<Less>},
    {"lower", WithoutArguments<IsLowerCase>},
    {"lt", AgainstArgument<Less>},
    {"mapping", WithoutArguments<&Value::is_dict>},
    {"ne", AgainstArgument<NotEqual>},
    {"none", WithoutArguments<&Value::is_none>},
    {"number", WithoutArguments<&Value::is_number>},
    {"odd", WithoutArguments<IsOdd>},
    {"sameas", AgainstArgument<IsSameAs>},
    {"sequence", WithoutArguments<IsSequence>},
    {"string", WithoutArguments<&Value::is_text>},
    {"true", WithoutArguments<IsTrue>},
    {"undefined", WithoutArguments<&Value::is_undefined>},
    {"upper", WithoutArguments<IsUpperCase>},
    {"==", AgainstArgument<Equal>},
    {"!=", AgainstArgument<NotEqual>},
    {"<", AgainstArgument<Less>},
    {"<=", AgainstArgument<LessOrEqual>},
    {">", AgainstArgument<Greater>},
    {">=", AgainstArgument<GreaterOrEqual>},
};

}  // namespace

Builtin GetTest(std::string_view name) {
  if (const Builtin test = FindIn(kTests, name)) return test;
  Fail("the test '{}' is not supported", name);
}

}  // namespace reprise::jinja
