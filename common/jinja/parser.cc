#include "common/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "common/jinja/expression_parser.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/token_cursor.h"

namespace reprise::jinja {
namespace {

// Each function that parses a tag starts after the tag's name and ends before its last `%}`.
class StatementParser {
 public:
  explicit StatementParser(ast::Program& program)
      : program_(program), tokens_(program.tokens), expressions_(tokens_, program) {}

  ast::Block ParseAll() {
    try {
      return ParseStatements({});
    } catch (Error& error) {
      error.line = tokens_.Peek().line;
      throw;
    }
  }

 private:
  using TagNames = std::initializer_list<std::string_view>;

  // Stops at the name of a tag in `enders`, or, if there are none, at the end of the template.
  ast::Block ParseStatements(TagNames enders) {
    const Sandbox::Level level;
    ast::Block block;
    const auto add = [&](ast::Statement statement) {
      block.push_back(&program_.statements.emplace_back(std::move(statement)));
    };
    while (!tokens_.At(Token::Kind::kEnd)) {
      if (tokens_.At(Token::Kind::kData)) {
        add({ast::Print{expressions_.Node(ast::Literal{Text::Borrow(tokens_.Next().text)})}});
      } else if (tokens_.Accept("{{")) {
        add({ast::Print{expressions_.ParseTuple()}});
        tokens_.Expect("}}");
      } else {
        tokens_.Expect("{%");
        if (std::ranges::any_of(enders, [&](auto name) { return tokens_.At(name); })) return block;
        add(ParseTag(tokens_.ExpectName()));
        tokens_.Expect("%}");
      }
    }
    if (enders.size() > 0) tokens_.FailExpecting(fmt::format("'{}'", *std::rbegin(enders)));
    return block;
  }

  // Ends the open tag, then reads up to the name of one of `enders`.
  ast::Block ParseBody(TagNames enders) {
    tokens_.Accept(":");
    tokens_.Expect("%}");
    return ParseStatements(enders);
  }

  ast::Block ParseBodyThrough(std::string_view ender) {
    ast::Block body = ParseBody({ender});
    tokens_.Next();
    return body;
  }

  // A body that `break` and `continue` cannot leave.
  ast::Block ParseClosedBody(std::string_view ender) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    ast::Block body = ParseBodyThrough(ender);
    in_loop_ = was_in_loop;
    return body;
  }

  ast::Statement ParseTag(std::string_view name) {
    if (name == "if") return {ParseIf()};
    if (name == "for") return {ParseFor()};
    if (name == "set") return {ParseSet()};
    if (name == "with") return {ParseWith()};
    if (name == "macro") return {ParseMacro()};
    if (name == "call") return {ParseCall()};
    if (name == "filter") return {ast::Print{ParseCapture(/*is_filtered=*/true, "endfilter")}};
    // transformers marks the assistant's text with this tag, for training.
    if (name == "generation") {
      return {ast::Print{ParseCapture(/*is_filtered=*/false, "endgeneration")}};
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) Fail("'{}' is outside a loop", name);
      return {name == "break" ? ast::Flow::kBreak : ast::Flow::kContinue};
    }
    if (name.starts_with("end") || name == "else" || name == "elif") Fail("unexpected '{}'", name);
    Fail("the tag '{}' is not supported", name);
  }

  ast::If ParseIf() {
    ast::If statement;
    do {
      const ast::Operand condition = expressions_.ParseTuple(/*allow_conditional=*/false);
      statement.branches.push_back({condition, ParseBody({"elif", "else", "endif"})});
    } while (tokens_.Accept("elif"));
    if (tokens_.Accept("else")) statement.branches.push_back({nullptr, ParseBody({"endif"})});
    tokens_.Expect("endif");
    return statement;
  }

  ast::For ParseFor() {
    ast::For loop{ParseTarget()};
    tokens_.Expect("in");
    loop.items = expressions_.ParseTuple(/*allow_conditional=*/false);
    if (tokens_.Accept("if")) loop.filter = expressions_.ParseExpression();
    loop.is_recursive = tokens_.Accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    loop.body = ParseBody({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.Accept("else")) loop.otherwise = ParseBody({"endfor"});
    tokens_.Expect("endfor");
    return loop;
  }

  ast::Set ParseSet() {
    ast::Target target = ParseTarget();
    if (tokens_.Accept("=")) return {std::move(target), expressions_.ParseTuple()};
    return {std::move(target), ParseCapture(/*is_filtered=*/tokens_.Accept("|"), "endset")};
  }

  ast::With ParseWith() {
    ast::With statement;
    while (!tokens_.At("%}")) {
      if (!statement.bindings.empty()) tokens_.Expect(",");
      ast::Target target = ParseTarget();
      tokens_.Expect("=");
      statement.bindings.push_back({std::move(target), expressions_.ParseExpression()});
    }
    statement.body = ParseBodyThrough("endwith");
    return statement;
  }

  ast::Operand ParseCapture(bool is_filtered, std::string_view ender) {
    // The filters come first in the source, so their subject is filled in afterwards.
    ast::Expression* const capture = expressions_.Node(ast::Capture{});
    const ast::Operand result = is_filtered ? expressions_.ParseFilters(capture) : capture;
    std::get<ast::Capture>(capture->node).body = ParseClosedBody(ender);
    return result;
  }

  ast::Set ParseMacro() {
    const std::string_view name = tokens_.ExpectName();
    return {{name}, ParseMacroBody(ParseParameters(), "endmacro")};
  }

  // `{% call f(x) %}body{% endcall %}` prints `f(x, caller=<the body as a macro>)`.
  ast::Print ParseCall() {
    ast::Macro caller = tokens_.At("(") ? ParseParameters() : ast::Macro{};
    const auto* written = std::get_if<ast::Call>(&expressions_.ParseExpression()->node);
    if (written == nullptr) Fail("'call' needs a call");
    ast::Call call = *written;
    call.arguments.push_back(
        {ast::Argument::Kind::kNamed, "caller", ParseMacroBody(std::move(caller), "endcall")});
    return {expressions_.Node(std::move(call))};
  }

  ast::Macro ParseParameters() {
    ast::Macro macro;
    tokens_.Expect("(");
    tokens_.ParseCommaList(")", [&] {
      const std::string_view name = tokens_.ExpectName();
      macro.parameters.push_back(
          {name, tokens_.Accept("=") ? expressions_.ParseExpression() : nullptr});
    });
    return macro;
  }

  ast::Operand ParseMacroBody(ast::Macro macro, std::string_view ender) {
    const size_t start = tokens_.position();
    macro.body = ParseClosedBody(ender);
    macro.uses_varargs = tokens_.HasPassed("varargs", start);
    macro.uses_kwargs = tokens_.HasPassed("kwargs", start);
    return expressions_.Node(std::move(macro));
  }

  ast::Target ParseTarget() {
    const Sandbox::Level level;
    ast::Target first = ParseSingleTarget();
    if (!tokens_.At(",")) return first;
    ast::Target tuple{.items = {std::move(first)}};
    while (tokens_.Accept(",") && !tokens_.At(")")) tuple.items.push_back(ParseSingleTarget());
    return tuple;
  }

  ast::Target ParseSingleTarget() {
    if (tokens_.Accept("(")) {
      ast::Target target = ParseTarget();
      tokens_.Expect(")");
      return target;
    }
    ast::Target target{tokens_.ExpectName()};
    if (tokens_.Accept(".")) target.attribute = tokens_.ExpectName();
    return target;
  }

  ast::Program& program_;
  TokenCursor tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

std::unique_ptr<const ast::Program> ParseProgram(std::string_view source) {
  auto program = std::make_unique<ast::Program>();
  program->tokens = Lex(source);
  program->body = StatementParser(*program).ParseAll();
  return program;
}

}  // namespace reprise::jinja
