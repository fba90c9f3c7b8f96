#include "common/jinja/object.h"

#include <algorithm>

#include "common/jinja/error.h"
#include "common/jinja/sandbox.h"

namespace reprise::jinja {

void Arguments::BindTo(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    Fail("expected at most {} arguments, not {}", parameters.size(), positional.size());
  }
  const std::span<const Parameter> remaining = parameters.subspan(positional.size());
  for (const Dict::Entry& argument : named) {
    const std::string_view name = argument.key.text().view();
    if (std::ranges::find(remaining, name, &Parameter::name) == remaining.end()) {
      Fail("unexpected argument '{}'", name);
    }
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const Value* given = named.Find(parameters[i].name);
    if (given == nullptr && !parameters[i].fallback) {
      Fail("missing argument '{}'", parameters[i].name);
    }
    values[i] = given != nullptr ? *given : *parameters[i].fallback;
  }
}

Value Arguments::Shift() {
  if (positional.empty()) Fail("missing an argument");
  Value first = std::move(positional.front());
  positional.erase(positional.begin());
  return first;
}

Value Object::Call(const Arguments& /*arguments*/) { Fail("cannot call a {}", type_name()); }

Value MakeFunction(Function::Body body) { return Sandbox::Make<Function>(std::move(body)); }

std::optional<Value> Namespace::Attribute(std::string_view name) {
  const Value* value = attributes_.Find(name);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

}  // namespace reprise::jinja
