// A parsed template. Nodes point at each other and at the tokens' text, all owned by the Program.
// An optional child is null when absent.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/jinja/builtins.h"
#include "common/jinja/lexer.h"
#include "common/jinja/value.h"

namespace reprise::jinja::ast {

struct Expression;
using Operand = const Expression*;

struct Argument {
  enum class Kind : uint8_t { kPositional, kNamed, kSpreadList, kSpreadDict };

  Kind kind;
  std::string_view name;
  Operand value;
};

struct Literal {
  Value value;
};
struct Variable {
  std::string_view name;
};
struct ListDisplay {
  List::Kind kind;
  std::vector<Operand> items;
};
struct DictDisplay {
  struct Entry {
    Operand key, value;
  };
  std::vector<Entry> entries;
};
struct Attribute {
  Operand owner;
  std::string_view name;
};
struct Subscript {
  Operand owner, key;
};
struct Slice {
  Operand owner, start, stop, step;
};
struct Call {
  Operand callee;
  std::vector<Argument> arguments;
};
// A filter or a test.
struct BuiltinCall {
  Builtin function;
  Operand subject;
  std::vector<Argument> arguments;
};
struct Not {
  Operand operand;
};
struct Binary {
  Value (*apply)(const Value&, const Value&);
  Operand left, right;
};
// `or` keeps its left operand if that is true, and `and` if it is false.
struct ShortCircuit {
  bool keeps_left_if;
  Operand left, right;
};
// A chain such as `a < b <= c`.
struct Comparison {
  struct Link {
    bool (*holds)(const Value&, const Value&);
    Operand right;
  };
  Operand first;
  std::vector<Link> links;
};
struct Conditional {
  Operand condition, then, otherwise;
};

struct Statement;
using Block = std::vector<const Statement*>;

// The text that a block writes in a scope of its own: the body of `set`, `filter` or `generation`.
struct Capture {
  Block body;
};

// The function that `macro` names, or that `call` passes as `caller`.
struct Macro {
  struct Parameter {
    std::string_view name;
    Operand fallback;
  };
  std::vector<Parameter> parameters;
  Block body;
  // A macro takes extra arguments only if its body mentions these variables.
  bool uses_varargs = false;
  bool uses_kwargs = false;
};

struct Expression {
  std::variant<Literal, Variable, ListDisplay, DictDisplay, Attribute, Subscript, Slice, Call,
               BuiltinCall, Not, Binary, ShortCircuit, Comparison, Conditional, Capture, Macro>
      node;
  int line;
};

// What `set` and `for` assign to: `name`, `name.attribute`, or a tuple of targets.
struct Target {
  std::string_view name;  // Empty for a tuple.
  std::string_view attribute;
  std::vector<Target> items;
};

struct Print {
  Operand value;
};
struct Set {
  Target target;
  Operand value;
};
struct If {
  struct Branch {
    Operand condition;  // Null for `else`.
    Block body;
  };
  std::vector<Branch> branches;
};
struct For {
  Target target;
  Operand items, filter;
  bool is_recursive;
  Block body, otherwise;
};
struct With {
  std::vector<Set> bindings;
  Block body;
};
// How a statement ends. As a statement itself, `break` or `continue`.
enum class Flow : uint8_t { kNext, kBreak, kContinue };

struct Statement {
  std::variant<Print, Set, If, For, With, Flow> node;
};

struct Program {
  std::vector<Token> tokens;
  std::deque<std::string> strings;  // The literals, adjacent ones joined.
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  Block body;
};

}  // namespace reprise::jinja::ast
