#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "common/jinja/sandbox.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

// The variables of a template's top level, of a pass through a loop, or of a macro call. An
// assignment never reaches an outer scope. A scope holds few names, so a scan finds them fastest.
class Scope {
 public:
  explicit Scope(const Scope* outer) : outer_(outer) {}

  // The sandbox owns it, because a macro defined there may outlast the block.
  Scope& MakeInner() const { return *Sandbox::Make<Scope>(this); }

  // Null if no scope from here outwards has the name.
  const Value* Find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      for (const auto& [held_name, value] : scope->variables_) {
        if (held_name == name) return &value;
      }
    }
    return nullptr;
  }

  void Set(std::string_view name, Value value) {
    Sandbox::SpendBytes(sizeof(Value));
    for (auto& [held_name, held_value] : variables_) {
      if (held_name != name) continue;
      held_value = std::move(value);
      return;
    }
    variables_.emplace_back(name, std::move(value));
  }

  void Clear() { variables_.clear(); }

 private:
  const Scope* outer_;
  std::vector<std::pair<std::string_view, Value>> variables_;
};

}  // namespace reprise::jinja
