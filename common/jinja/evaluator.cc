#include "common/jinja/evaluator.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "common/jinja/builtins.h"
#include "common/jinja/error.h"
#include "common/jinja/loop.h"
#include "common/jinja/object.h"
#include "common/jinja/print.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/scope.h"
#include "common/jinja/sequences.h"

namespace reprise::jinja {
namespace {

using ast::Flow;

class Evaluator {
 public:
  Evaluator(const Dict& variables, const Dict& globals)
      : variables_(variables), globals_(globals) {}

  Text RunAll(const ast::Block& body) {
    try {
      return Render(body, *Sandbox::Make<Scope>(nullptr));
    } catch (Error& error) {
      error.line = line_;
      throw;
    }
  }

 private:
  // Statements.

  Text Render(const ast::Block& block, Scope& scope) {
    TextBuilder out;
    Run(block, scope, out);
    return std::move(out).Build();
  }

  Flow Run(const ast::Block& block, Scope& scope, TextBuilder& out) {
    const Sandbox::Level level;
    for (const ast::Statement* statement : block) {
      const Flow flow =
          std::visit([&](const auto& node) { return Run(node, scope, out); }, statement->node);
      if (flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  static Flow Run(Flow jump, Scope& /*scope*/, TextBuilder& /*out*/) { return jump; }

  Flow Run(const ast::Print& print, Scope& scope, TextBuilder& out) {
    out.Append(ToText(Evaluate(print.value, scope)));
    return Flow::kNext;
  }

  Flow Run(const ast::Set& set, Scope& scope, TextBuilder& /*out*/) {
    Assign(set.target, Evaluate(set.value, scope), scope);
    return Flow::kNext;
  }

  Flow Run(const ast::If& statement, Scope& scope, TextBuilder& out) {
    for (const ast::If::Branch& branch : statement.branches) {
      if (branch.condition == nullptr || Evaluate(branch.condition, scope).is_true()) {
        return Run(branch.body, scope, out);
      }
    }
    return Flow::kNext;
  }

  Flow Run(const ast::With& with, Scope& scope, TextBuilder& out) {
    Scope& inner = scope.MakeInner();
    for (const ast::Set& set : with.bindings) Assign(set.target, Evaluate(set.value, scope), inner);
    return Run(with.body, inner, out);
  }

  Flow Run(const ast::For& statement, Scope& scope, TextBuilder& out) {
    return RunLoop(statement, Evaluate(statement.items, scope), /*depth=*/0, scope, out);
  }

  Flow RunLoop(const ast::For& statement, const Value& items, int depth, Scope& scope,
               TextBuilder& out) {
    Loop& loop = *Sandbox::Make<Loop>(items, depth, FilterOf(statement, scope),
                                      RecursionOf(statement, depth, scope));
    Scope& inner = scope.MakeInner();
    // Jinja runs `else` unless some pass reaches the end of the body.
    bool has_finished_a_pass = false;
    while (loop.Advance()) {
      inner.Clear();
      inner.Set("loop", &loop);
      Assign(statement.target, loop.item(), inner);
      const Flow flow = Run(statement.body, inner, out);
      if (flow == Flow::kBreak) break;
      has_finished_a_pass |= flow == Flow::kNext;
    }
    inner.Clear();
    return has_finished_a_pass ? Flow::kNext : Run(statement.otherwise, inner, out);
  }

  Loop::Filter FilterOf(const ast::For& statement, Scope& scope) {
    if (statement.filter == nullptr) return nullptr;
    return [this, &statement, &inner = scope.MakeInner()](const Value& item) {
      Assign(statement.target, item, inner);
      return Evaluate(statement.filter, inner).is_true();
    };
  }

  Loop::Recursion RecursionOf(const ast::For& statement, int depth, Scope& scope) {
    if (!statement.is_recursive) return nullptr;
    return [this, &statement, depth, &scope](const Value& items) {
      TextBuilder out;
      RunLoop(statement, items, depth + 1, scope, out);
      return std::move(out).Build();
    };
  }

  void Assign(const ast::Target& target, Value value, Scope& scope) {
    if (target.name.empty()) {
      const Value items = Iterate(value);
      if (items.list().size() != std::ssize(target.items)) {
        Fail("cannot unpack {} items into {} names", items.list().size(), target.items.size());
      }
      for (int64_t i = 0; i < items.list().size(); ++i) {
        Assign(target.items[i], items.list()[i], scope);
      }
    } else if (target.attribute.empty()) {
      scope.Set(target.name, std::move(value));
    } else {
      const Value owner = Evaluate(ast::Variable{target.name}, scope);
      auto* space = owner.is_object() ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
      if (space == nullptr) Fail("'{}' is not a namespace", target.name);
      space->Set(target.attribute, std::move(value));
    }
  }

  // Expressions. Operands are named before use, to fix the order in which they are evaluated.

  Value Evaluate(ast::Operand operand, Scope& scope) {
    line_ = operand->line;
    const Sandbox::Level level;
    return std::visit([&](const auto& node) { return Evaluate(node, scope); }, operand->node);
  }

  static Value Evaluate(const ast::Literal& literal, Scope& /*scope*/) { return literal.value; }

  Value Evaluate(const ast::Variable& variable, Scope& scope) const {
    const Value* value = scope.Find(variable.name);
    if (value == nullptr) value = variables_.Find(variable.name);
    if (value == nullptr) value = globals_.Find(variable.name);
    return value != nullptr ? *value : Undefined{variable.name};
  }

  Value Evaluate(const ast::ListDisplay& display, Scope& scope) {
    List list(display.kind);
    for (const ast::Operand item : display.items) list.Append(Evaluate(item, scope));
    return list;
  }

  Value Evaluate(const ast::DictDisplay& display, Scope& scope) {
    Dict dict;
    for (const ast::DictDisplay::Entry& entry : display.entries) {
      Value key = Evaluate(entry.key, scope);
      dict.Set(std::move(key), Evaluate(entry.value, scope));
    }
    return dict;
  }

  Value Evaluate(const ast::Attribute& attribute, Scope& scope) {
    return GetAttribute(Evaluate(attribute.owner, scope), attribute.name);
  }

  Value Evaluate(const ast::Subscript& subscript, Scope& scope) {
    const Value owner = Evaluate(subscript.owner, scope);
    return GetItem(owner, Evaluate(subscript.key, scope));
  }

  Value Evaluate(const ast::Slice& slice, Scope& scope) {
    const Value owner = Evaluate(slice.owner, scope);
    const Value start = Evaluate(slice.start, scope);
    const Value stop = Evaluate(slice.stop, scope);
    return GetSlice(owner, start, stop, Evaluate(slice.step, scope));
  }

  Value Evaluate(const ast::Call& call, Scope& scope) {
    const Value callee = Evaluate(call.callee, scope);
    return callee.object().Call(Evaluate(call.arguments, scope));
  }

  Value Evaluate(const ast::BuiltinCall& call, Scope& scope) {
    const Value subject = Evaluate(call.subject, scope);
    return call.function(subject, Evaluate(call.arguments, scope));
  }

  Value Evaluate(const ast::Not& negation, Scope& scope) {
    return !Evaluate(negation.operand, scope).is_true();
  }

  Value Evaluate(const ast::Binary& binary, Scope& scope) {
    const Value left = Evaluate(binary.left, scope);
    return binary.apply(left, Evaluate(binary.right, scope));
  }

  Value Evaluate(const ast::ShortCircuit& logic, Scope& scope) {
    Value left = Evaluate(logic.left, scope);
    return left.is_true() == logic.keeps_left_if ? std::move(left) : Evaluate(logic.right, scope);
  }

  Value Evaluate(const ast::Comparison& chain, Scope& scope) {
    Value left = Evaluate(chain.first, scope);
    for (const ast::Comparison::Link& link : chain.links) {
      Value right = Evaluate(link.right, scope);
      if (!link.holds(left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value Evaluate(const ast::Conditional& choice, Scope& scope) {
    if (Evaluate(choice.condition, scope).is_true()) return Evaluate(choice.then, scope);
    return choice.otherwise != nullptr ? Evaluate(choice.otherwise, scope) : Undefined{};
  }

  Value Evaluate(const ast::Capture& capture, Scope& scope) {
    return Render(capture.body, scope.MakeInner());
  }

  Value Evaluate(const ast::Macro& macro, Scope& scope) {
    return MakeFunction([this, &macro, &scope](const Arguments& arguments) {
      Scope& inner = scope.MakeInner();
      BindParameters(macro, arguments, inner);
      BindExtraArguments(macro, arguments, inner);
      return Render(macro.body, inner);
    });
  }

  Arguments Evaluate(const std::vector<ast::Argument>& written, Scope& scope) {
    using Kind = ast::Argument::Kind;
    Arguments arguments;
    for (const ast::Argument& argument : written) {
      Value value = Evaluate(argument.value, scope);
      if (argument.kind == Kind::kPositional) {
        arguments.positional.push_back(std::move(value));
      } else if (argument.kind == Kind::kNamed) {
        arguments.named.Set(argument.name, std::move(value));
      } else if (argument.kind == Kind::kSpreadList) {
        const List items = Iterate(value).list().WithKind(List::Kind::kTuple);
        arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
      } else {
        for (const Dict::Entry& entry : value.dict()) {
          arguments.named.Set(entry.key.text(), entry.value);
        }
      }
    }
    return arguments;
  }

  // Unlike a Python function, a macro leaves a missing argument undefined.
  void BindParameters(const ast::Macro& macro, const Arguments& arguments, Scope& inner) {
    for (size_t i = 0; i < macro.parameters.size(); ++i) {
      const auto& [name, fallback] = macro.parameters[i];
      const Value* given =
          i < arguments.positional.size() ? &arguments.positional[i] : arguments.named.Find(name);
      if (given != nullptr) {
        inner.Set(name, *given);
      } else {
        inner.Set(name, fallback != nullptr ? Evaluate(fallback, inner) : Undefined{name});
      }
    }
  }

  static void BindExtraArguments(const ast::Macro& macro, const Arguments& arguments,
                                 Scope& inner) {
    const size_t matched = std::min(arguments.positional.size(), macro.parameters.size());
    List varargs(List::Kind::kTuple);
    for (size_t i = matched; i < arguments.positional.size(); ++i) {
      if (!macro.uses_varargs) Fail("the macro takes at most {} arguments", matched);
      varargs.Append(arguments.positional[i]);
    }
    Dict kwargs;
    const auto unmatched = std::span(macro.parameters).subspan(matched);
    for (const auto& [key, value] : arguments.named) {
      const std::string_view name = key.text().view();
      if (std::ranges::count(unmatched, name, &ast::Macro::Parameter::name) > 0) continue;
      if (name == "caller") {
        inner.Set("caller", value);
      } else {
        if (!macro.uses_kwargs) Fail("unexpected argument '{}'", name);
        kwargs.Set(key, value);
      }
    }
    if (macro.uses_varargs) inner.Set("varargs", std::move(varargs));
    if (macro.uses_kwargs) inner.Set("kwargs", std::move(kwargs));
  }

  const Dict& variables_;
  const Dict& globals_;
  int line_ = 1;  // Of the expression that was started last.
};

}  // namespace

Text RunProgram(const ast::Program& program, const Dict& variables, const Dict& globals) {
  return Evaluator(variables, globals).RunAll(program.body);
}

}  // namespace reprise::jinja
