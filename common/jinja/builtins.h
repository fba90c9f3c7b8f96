// The filters, tests, methods and globals that templates can name.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string_view>

#include "absl/time/civil_time.h"
#include "common/jinja/object.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

// `subject` is the value that is filtered or tested, or whose method is called.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);

// Null if the subject has no such method.
Builtin FindMethod(const Value& subject, std::string_view name);

// Each throws Error for an unknown name.
Builtin GetFilter(std::string_view name);
Builtin GetTest(std::string_view name);

// `today` gives what `strftime_now` formats. Needs a Sandbox.
Dict MakeGlobals(const std::function<absl::CivilDay()>& today);

// The rest is for the files that define builtins.

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

inline Builtin FindIn(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->function;
}

// The filters that take their subject as a sequence. Null for any other name.
Builtin FindListFilter(std::string_view name);

// Makes a Builtin of a function of the subject alone.
template <auto function>
Value WithoutArguments(const Value& subject, const Arguments& arguments) {
  arguments.RequireNone();
  return std::invoke(function, subject);
}

}  // namespace reprise::jinja
