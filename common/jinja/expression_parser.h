#pragma once

#include <cstddef>
#include <vector>

#include "common/jinja/ast.h"
#include "common/jinja/token_cursor.h"

namespace reprise::jinja {

// Recursive descent over Jinja's expressions. Nodes go into the program. Throws Error.
class ExpressionParser {
 public:
  ExpressionParser(TokenCursor& tokens, ast::Program& program)
      : tokens_(tokens), program_(program) {}

  // Where `if` has another meaning, as after `for x in`, a conditional needs parentheses.
  ast::Operand ParseExpression(bool allow_conditional = true);
  // One expression, or a tuple of several without parentheses.
  ast::Operand ParseTuple(bool allow_conditional = true);
  // A filter's name and arguments, then any more filters after bars.
  ast::Operand ParseFilters(ast::Operand subject);

  template <typename Kind>
  ast::Expression* Node(Kind node) {
    return &program_.expressions.emplace_back(
        ast::Expression{std::move(node), tokens_.Peek().line});
  }

 private:
  // From the loosest binding to the tightest.
  ast::Operand ParseOr();
  ast::Operand ParseAnd();
  ast::Operand ParseNot();
  ast::Operand ParseComparison();
  ast::Operand ParseBinary(int precedence);
  ast::Operand ParseFiltered();
  ast::Operand ParseSigned();
  ast::Operand ParsePostfix(ast::Operand operand);
  ast::Operand ParsePrimary();

  // Each starts after its opening word or bracket.
  ast::Operand ParseTest(ast::Operand subject);
  ast::Operand ParseSubscript(ast::Operand owner);
  ast::Operand ParseList();
  ast::Operand ParseDict();
  std::vector<ast::Argument> ParseArguments();

  ast::Operand ParseName();
  ast::Operand ParseNumber();
  ast::Operand ParseStrings();

  TokenCursor& tokens_;
  ast::Program& program_;
};

}  // namespace reprise::jinja
