// The values that have identity, and the arguments that calls pass them.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "common/jinja/value.h"

namespace reprise::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // Without one, the argument is required.
};

struct Arguments {
  // Matches the arguments to parameters as Python does, or throws Error:
  //   const auto [separator, limit] = arguments.Bind({{"sep", None{}}, {"maxsplit", -1}});
  template <size_t N>
  std::array<Value, N> Bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    BindTo(parameters, values);
    return values;
  }
  void BindTo(std::span<const Parameter> parameters, std::span<Value> values) const;
  void RequireNone() const { BindTo({}, {}); }

  // Removes and returns the first positional argument.
  Value Shift();

  std::vector<Value> positional;
  Dict named;
};

// Made by Sandbox::Make.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> Attribute(std::string_view /*name*/) { return std::nullopt; }
  virtual bool is_callable() const { return false; }
  virtual Value Call(const Arguments& arguments);
};

// A global, a macro or a bound method.
class Function final : public Object {
 public:
  using Body = std::function<Value(const Arguments&)>;

  explicit Function(Body body) : body_(std::move(body)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value Call(const Arguments& arguments) override { return body_(arguments); }

 private:
  Body body_;
};

Value MakeFunction(Function::Body body);

// What `namespace()` returns: the one thing that a template can change.
class Namespace final : public Object {
 public:
  explicit Namespace(Dict attributes) : attributes_(std::move(attributes)) {}

  std::string_view type_name() const override { return "Namespace"; }
  std::optional<Value> Attribute(std::string_view name) override;
  void Set(std::string_view name, Value value) { attributes_.Set(name, std::move(value)); }

 private:
  Dict attributes_;
};

}  // namespace reprise::jinja
