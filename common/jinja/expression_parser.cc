#include "common/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "common/jinja/operators.h"
#include "common/jinja/sandbox.h"

namespace reprise::jinja {
namespace {

struct BinaryOperator {
  std::string_view symbol;
  int precedence;
  Value (*apply)(const Value&, const Value&);
};

// All associate to the left, even the power, as in Jinja.
constexpr BinaryOperator kBinaryOperators[] = {
    {"+", 0, Add},    {"-", 0, Subtract},     {"~", 1, Concatenate}, {"*", 2, Multiply},
    {"/", 2, Divide}, {"//", 2, FloorDivide}, {"%", 2, Modulo},      {"**", 3, Power},
};
constexpr int kTightestPrecedence = 3;

struct Relation {
  std::string_view word;
  bool (*holds)(const Value&, const Value&);
};

constexpr Relation kRelations[] = {
    {"==", Equal},  {"!=", NotEqual},       {"<", Less}, {"<=", LessOrEqual},
    {">", Greater}, {">=", GreaterOrEqual}, {"in", In},
};

// A test may take one argument without parentheses: `x is divisibleby 3`.
bool AtBareArgument(const TokenCursor& tokens) {
  if (tokens.At(Token::Kind::kSymbol)) return tokens.At("[") || tokens.At("{");
  return !tokens.At("else") && !tokens.At("or") && !tokens.At("and");
}

template <typename Number>
Number ReadLiteral(const std::string& digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    Fail("the number {} is out of range", digits);
  }
  return number;
}

}  // namespace

ast::Operand ExpressionParser::ParseTuple(bool allow_conditional) {
  const ast::Operand first = ParseExpression(allow_conditional);
  if (!tokens_.At(",")) return first;
  ast::ListDisplay tuple{List::Kind::kTuple, {first}};
  while (tokens_.Accept(",") && !tokens_.At(")") && !tokens_.At("}}") && !tokens_.At("%}")) {
    tuple.items.push_back(ParseExpression(allow_conditional));
  }
  return Node(std::move(tuple));
}

ast::Operand ExpressionParser::ParseExpression(bool allow_conditional) {
  const Sandbox::Level level;
  ast::Operand result = ParseOr();
  while (allow_conditional && tokens_.Accept("if")) {
    const ast::Operand condition = ParseOr();
    const ast::Operand otherwise = tokens_.Accept("else") ? ParseExpression() : nullptr;
    result = Node(ast::Conditional{condition, result, otherwise});
  }
  return result;
}

ast::Operand ExpressionParser::ParseOr() {
  ast::Operand result = ParseAnd();
  while (tokens_.Accept("or")) result = Node(ast::ShortCircuit{true, result, ParseAnd()});
  return result;
}

ast::Operand ExpressionParser::ParseAnd() {
  ast::Operand result = ParseNot();
  while (tokens_.Accept("and")) result = Node(ast::ShortCircuit{false, result, ParseNot()});
  return result;
}

ast::Operand ExpressionParser::ParseNot() {
  const Sandbox::Level level;
  return tokens_.Accept("not") ? Node(ast::Not{ParseNot()}) : ParseComparison();
}

ast::Operand ExpressionParser::ParseComparison() {
  ast::Comparison chain{ParseBinary(0)};
  while (true) {
    const bool is_not_in = tokens_.At("in", 1) && tokens_.Accept("not");
    const auto* relation = std::ranges::find_if(
        kRelations, [this](const Relation& candidate) { return tokens_.At(candidate.word); });
    if (relation == std::end(kRelations)) break;
    tokens_.Next();
    chain.links.push_back({is_not_in ? NotIn : relation->holds, ParseBinary(0)});
  }
  return chain.links.empty() ? chain.first : Node(std::move(chain));
}

ast::Operand ExpressionParser::ParseBinary(int precedence) {
  if (precedence > kTightestPrecedence) return ParseFiltered();
  ast::Operand result = ParseBinary(precedence + 1);
  while (true) {
    const auto* found =
        std::ranges::find_if(kBinaryOperators, [&](const BinaryOperator& candidate) {
          return candidate.precedence == precedence && tokens_.At(candidate.symbol);
        });
    if (found == std::end(kBinaryOperators)) return result;
    tokens_.Next();
    result = Node(ast::Binary{found->apply, result, ParseBinary(precedence + 1)});
  }
}

ast::Operand ExpressionParser::ParseFiltered() {
  ast::Operand result = ParseSigned();
  while (true) {
    if (tokens_.Accept("|")) {
      result = ParseFilters(result);
    } else if (tokens_.Accept("is")) {
      result = ParseTest(result);
    } else {
      return result;
    }
  }
}

ast::Operand ExpressionParser::ParseSigned() {
  const Sandbox::Level level;
  if (tokens_.Accept("-")) return Node(ast::BuiltinCall{WithoutArguments<Negate>, ParseSigned()});
  if (tokens_.Accept("+")) return Node(ast::Binary{Subtract, ParseSigned(), Node(ast::Literal{0})});
  return ParsePostfix(ParsePrimary());
}

ast::Operand ExpressionParser::ParseFilters(ast::Operand subject) {
  do {
    ast::BuiltinCall filter{GetFilter(tokens_.ExpectName()), subject};
    if (tokens_.Accept("(")) filter.arguments = ParseArguments();
    subject = Node(std::move(filter));
  } while (tokens_.Accept("|"));
  return subject;
}

ast::Operand ExpressionParser::ParseTest(ast::Operand subject) {
  const bool is_negated = tokens_.Accept("not");
  ast::BuiltinCall test{GetTest(tokens_.ExpectName()), subject};
  if (tokens_.Accept("(")) {
    test.arguments = ParseArguments();
  } else if (AtBareArgument(tokens_)) {
    test.arguments = {{ast::Argument::Kind::kPositional, "", ParsePostfix(ParsePrimary())}};
  }
  const ast::Operand result = Node(std::move(test));
  return is_negated ? Node(ast::Not{result}) : result;
}

ast::Operand ExpressionParser::ParsePostfix(ast::Operand operand) {
  while (true) {
    if (tokens_.Accept(".")) {
      operand = tokens_.At(Token::Kind::kInteger)
                    ? Node(ast::Subscript{operand, ParseNumber()})
                    : Node(ast::Attribute{operand, tokens_.ExpectName()});
    } else if (tokens_.Accept("[")) {
      operand = ParseSubscript(operand);
    } else if (tokens_.Accept("(")) {
      operand = Node(ast::Call{operand, ParseArguments()});
    } else {
      return operand;
    }
  }
}

ast::Operand ExpressionParser::ParseSubscript(ast::Operand owner) {
  const auto parse_bound = [this] {
    return tokens_.At(":") || tokens_.At("]") ? Node(ast::Literal{None{}}) : ParseExpression();
  };
  if (tokens_.At("]")) tokens_.FailExpecting("a subscript");
  const ast::Operand first = parse_bound();
  if (tokens_.Accept("]")) return Node(ast::Subscript{owner, first});
  if (!tokens_.Accept(":")) tokens_.FailExpecting("']'");
  const ast::Operand stop = parse_bound();
  const ast::Operand step = tokens_.Accept(":") ? parse_bound() : Node(ast::Literal{None{}});
  tokens_.Expect("]");
  return Node(ast::Slice{owner, first, stop, step});
}

std::vector<ast::Argument> ExpressionParser::ParseArguments() {
  using Kind = ast::Argument::Kind;
  std::vector<ast::Argument> arguments;
  tokens_.ParseCommaList(")", [&] {
    ast::Argument argument{Kind::kPositional};
    if (tokens_.Accept("*")) {
      argument.kind = Kind::kSpreadList;
    } else if (tokens_.Accept("**")) {
      argument.kind = Kind::kSpreadDict;
    } else if (tokens_.At("=", 1)) {
      argument = {Kind::kNamed, tokens_.ExpectName()};
      tokens_.Next();
    }
    argument.value = ParseExpression();
    arguments.push_back(argument);
  });
  return arguments;
}

ast::Operand ExpressionParser::ParsePrimary() {
  if (tokens_.At(Token::Kind::kName)) return ParseName();
  if (tokens_.At(Token::Kind::kString)) return ParseStrings();
  if (tokens_.At(Token::Kind::kInteger) || tokens_.At(Token::Kind::kFloat)) return ParseNumber();
  if (tokens_.Accept("[")) return ParseList();
  if (tokens_.Accept("{")) return ParseDict();
  if (!tokens_.Accept("(")) tokens_.FailExpecting("an expression");
  const ast::Operand inner =
      tokens_.At(")") ? Node(ast::ListDisplay{List::Kind::kTuple}) : ParseTuple();
  tokens_.Expect(")");
  return inner;
}

ast::Operand ExpressionParser::ParseList() {
  ast::ListDisplay list{List::Kind::kList};
  tokens_.ParseCommaList("]", [&] { list.items.push_back(ParseExpression()); });
  return Node(std::move(list));
}

ast::Operand ExpressionParser::ParseDict() {
  ast::DictDisplay dict;
  tokens_.ParseCommaList("}", [&] {
    const ast::Operand key = ParseExpression();
    tokens_.Expect(":");
    dict.entries.push_back({key, ParseExpression()});
  });
  return Node(std::move(dict));
}

ast::Operand ExpressionParser::ParseName() {
  const std::string_view name = tokens_.ExpectName();
  if (name == "true" || name == "True") return Node(ast::Literal{true});
  if (name == "false" || name == "False") return Node(ast::Literal{false});
  if (name == "none" || name == "None") return Node(ast::Literal{None{}});
  return Node(ast::Variable{name});
}

ast::Operand ExpressionParser::ParseNumber() {
  const Token& token = tokens_.Next();
  if (token.kind == Token::Kind::kFloat) return Node(ast::Literal{ReadLiteral<double>(token.text)});
  return Node(ast::Literal{ReadLiteral<uint64_t>(token.text)});
}

ast::Operand ExpressionParser::ParseStrings() {
  std::string& joined = program_.strings.emplace_back();
  while (tokens_.At(Token::Kind::kString)) joined += tokens_.Next().text;
  return Node(ast::Literal{Text::Borrow(joined)});
}

}  // namespace reprise::jinja
