#include "common/chat/reply_parser.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <set>
#include <string>
#include <vector>

#include "common/base/json.h"

namespace reprise {
namespace {

std::vector<std::string> Tools() {
  return {R"({"type": "function", "function": {"name": "f", "parameters": {"properties": {
      "text": {"type": "string"}, "count": {"type": "integer"}, "choice": {"enum": ["1", "2"]},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}})",
          R"({"name": "g"})"};
}

ReplyParser Thinking(CallSyntax syntax, std::string_view prompt = "") {
  return {{syntax, /*has_reasoning=*/true}, Tools(), prompt};
}

ReplyParts InPieces(ReplyParser parser, std::string_view reply, size_t first, size_t others) {
  ReplyParts parts;
  for (size_t size = first; !reply.empty(); size = others) {
    parser.Feed(reply.substr(0, size), parts);
    reply.remove_prefix(std::min(size, reply.size()));
  }
  parser.Finish(parts);
  return parts;
}

ReplyParts InTwoSteps(ReplyParser parser, std::string_view reply, size_t cut) {
  ReplyParts parts;
  for (const std::string_view piece : {reply.substr(0, cut), reply.substr(cut)}) {
    parser.Feed(parser.FeedReasoning(piece, parts), parts);
  }
  parser.Finish(parts);
  return parts;
}

// "reasoning|text|name(arguments)...", having checked that no way of cutting the reply matters.
std::string Parsed(const ReplyParser& parser, std::string_view reply) {
  const ReplyParts parts = InPieces(parser, reply, 1, 1);
  for (size_t cut = 0; cut <= reply.size(); ++cut) {
    EXPECT_EQ(InPieces(parser, reply, cut, reply.size()), parts) << reply << " cut at " << cut;
    EXPECT_EQ(InTwoSteps(parser, reply, cut), parts) << reply << " cut at " << cut;
  }
  std::string summary = fmt::format("{}|{}|", parts.reasoning, parts.text);
  for (const ToolCall& call : parts.tool_calls) {
    summary += fmt::format("{}({})", call.name, call.arguments);
  }
  return summary;
}

TEST(ReplyParserTest, ReasoningIsOpenedByTheReplyOrByThePrompt) {
  const ReplyParser parser = Thinking(CallSyntax::kQwen);
  EXPECT_EQ(Parsed(parser, "<think>\na\n\nb\n</think>\n\nc \n"), "a\n\nb|c \n|");
  EXPECT_EQ(Parsed(parser, "\n<think></think>c"), "|c|");
  EXPECT_EQ(Parsed(parser, "<think>cut </thi"), "cut </thi||");
  EXPECT_EQ(Parsed(Thinking(CallSyntax::kGlm, "<|assistant|><think>\n"), "a</think>b"), "a|b|");
  EXPECT_EQ(Parsed(Thinking(CallSyntax::kGlm, "<think></think>"), "a</think>b"), "|a</think>b|");
}

TEST(ReplyParserTest, TextWithoutMarksIsUnchanged) {
  for (const CallSyntax syntax : {CallSyntax::kLlama, CallSyntax::kQwen, CallSyntax::kGlm}) {
    for (const std::string text : {"", " \n", " a <think> b\n", "<thin", "x <tool_", "{a} "}) {
      EXPECT_EQ(Parsed(Thinking(syntax), text), "|" + text + "|");
    }
  }
}

TEST(ReplyParserTest, MarksAreTextUnlessTheModelThinksOrHasTools) {
  const std::string reply = R"(<think>a</think> <tool_call>{"name": "g"}</tool_call>)";
  EXPECT_EQ(Parsed(ReplyParser(), reply), "|" + reply + "|");
  EXPECT_EQ(Parsed(ReplyParser({}, {}, "<think>"), reply), "|" + reply + "|");
  EXPECT_FALSE(ReplyParser().IsMark("<tool_call>"));
  EXPECT_TRUE(Thinking(CallSyntax::kQwen).IsMark("<tool_call>"));
  EXPECT_FALSE(Thinking(CallSyntax::kQwen).IsMark("<|im_end|>"));
}

TEST(ReplyParserTest, QwenCalls) {
  const ReplyParser parser = Thinking(CallSyntax::kQwen);
  EXPECT_EQ(
      Parsed(
          parser,
          "<think>r</think>\n\nSure.\n<tool_call>\n{\"name\": \"f\", \"arguments\": "
          "{\"b\": 1, \"a\": [2]}}\n</tool_call>\n<tool_call>\n{\"name\": \"g\"}\n</tool_call>\n"),
      R"(r|Sure.|f({"b":1,"a":[2]})g({}))");
  EXPECT_EQ(
      Parsed(parser,
             R"(<tool_call>{"arguments": {"a": "\"</tool_call>\\"}, "name": "f"}</tool_call>)"),
      R"(||f({"a":"\"</tool_call>\\"}))");
  EXPECT_EQ(
      Parsed(parser, R"(a <tool_call>{"name": "f", "arguments": "{\"a\": 1}"}</tool_call> b)"),
      R"(|a b|f({"a":1}))");
  EXPECT_EQ(Parsed(parser, R"(<tool_call>{"name": "g"})"), "||g({})");
  EXPECT_EQ(Parsed(parser, R"(<think><tool_call>{"name": "g"}</tool_call></think>)"),
            R"(<tool_call>{"name": "g"}</tool_call>||)");
}

TEST(ReplyParserTest, LlamaCalls) {
  const ReplyParser parser({CallSyntax::kLlama}, Tools(), "");
  EXPECT_EQ(Parsed(parser, R"( {"name": "f", "parameters": {"text": "}"}}; {"name": "g"})"),
            R"(||f({"text":"}"})g({}))");
  for (const std::string text : {R"({"name": "Ann", "age": 3})", R"(Say {"name": "g"})",
                                 R"({"a": 1} {"name": "g"})", R"({"name": "g", "par)"}) {
    EXPECT_EQ(Parsed(parser, text), "|" + text + "|");
  }
}

TEST(ReplyParserTest, GlmCallsTakeTheirTypesFromTheSchema) {
  const ReplyParser parser = Thinking(CallSyntax::kGlm);
  const auto argument = [&](std::string_view key, std::string_view value) {
    return Parsed(parser, fmt::format("<tool_call>f<arg_key>{}</arg_key><arg_value>{}</arg_value>"
                                      "</tool_call>",
                                      key, value));
  };
  EXPECT_EQ(argument("count", "2"), R"(||f({"count":2}))");
  EXPECT_EQ(argument("count", "two"), R"(||f({"count":"two"}))");
  EXPECT_EQ(argument("text", "2"), R"(||f({"text":"2"}))");
  EXPECT_EQ(argument("text", " \"a\n</tool_call>"), R"(||f({"text":" \"a\n</tool_call>"}))");
  EXPECT_EQ(argument("choice", "1"), R"(||f({"choice":"1"}))");
  EXPECT_EQ(argument("maybe", "null"), R"(||f({"maybe":null}))");
  EXPECT_EQ(argument("maybe", "true"), R"(||f({"maybe":"true"}))");
  EXPECT_EQ(argument("unlisted", R"({"a": [1]})"), R"(||f({"unlisted":{"a":[1]}}))");
  EXPECT_EQ(
      Parsed(
          parser,
          "a\n<tool_call>f\n<arg_key>count</arg_key>\n<arg_value>1</arg_value>\n"
          "<arg_key>text</arg_key>\n<arg_value></arg_value>\n</tool_call><tool_call>g</tool_call>"),
      R"(|a|f({"count":1,"text":""})g({}))");
}

TEST(ReplyParserTest, NumbersKeepTheModelsDigitsInEveryFormat) {
  const std::string numbers[] = {"89014103211118510720",
                                 "-9223372036854775809",
                                 "1.000000000000000001",
                                 "1.50",
                                 "1E2",
                                 "-0",
                                 "1e-400",
                                 std::string(617, '7')};
  for (const std::string& number : numbers) {
    const std::string arguments = fmt::format(R"({{"count":{0},"more":[{0}]}})", number);
    const std::pair<CallSyntax, std::string> calls[] = {
        {CallSyntax::kLlama, R"({"name": "f", "parameters": )" + arguments + "}"},
        {CallSyntax::kQwen, R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}"},
        {CallSyntax::kGlm,
         fmt::format("<tool_call>f<arg_key>count</arg_key><arg_value>{0}</arg_value>"
                     "<arg_key>more</arg_key><arg_value>[{0}]</arg_value></tool_call>",
                     number)}};
    for (const auto& [syntax, call] : calls) {
      const ReplyParts parts = InPieces(Thinking(syntax), call, 1, 1);
      ASSERT_EQ(parts.tool_calls.size(), 1) << call;
      EXPECT_EQ(parts.tool_calls[0].arguments, arguments);
    }
  }
  EXPECT_EQ(Parsed(Thinking(CallSyntax::kQwen),
                   R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1.10}"})"),
            R"(||f({"a":1.10}))");
  EXPECT_EQ(Parsed(Thinking(CallSyntax::kGlm),
                   "<tool_call>f<arg_key>text</arg_key><arg_value>1.10</arg_value></tool_call>"),
            R"(||f({"text":"1.10"}))");
}

TEST(ReplyParserTest, AValueTooDeepToBeSentBackIsGivenAsAString) {
  for (const int depth : {kDefaultJsonDepth - 1, kDefaultJsonDepth}) {
    const std::string value = std::string(depth, '[') + std::string(depth, ']');
    const std::string quote = depth < kDefaultJsonDepth ? "" : "\"";
    EXPECT_EQ(Parsed(Thinking(CallSyntax::kGlm), "<tool_call>g<arg_key>k</arg_key><arg_value>" +
                                                     value + "</arg_value></tool_call>"),
              fmt::format(R"(||g({{"k":{0}{1}{0}}}))", quote, value));
  }
}

TEST(ReplyParserTest, AMalformedOrUnfinishedCallIsGivenAsText) {
  const std::pair<CallSyntax, std::string> cases[] = {
      {CallSyntax::kQwen, "a\n<tool_call>{oops}</tool_call>\nb"},
      {CallSyntax::kQwen, R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"},
      {CallSyntax::kQwen, R"(<tool_call>{"name": "f", "arguments": {"a": "b\)"},
      {CallSyntax::kGlm, "<tool_call>f<arg_key>a</arg_key></tool_call>"},
      {CallSyntax::kGlm, "<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value>"},
      {CallSyntax::kGlm, "<tool_call></tool_call>"}};
  for (const auto& [syntax, text] : cases)
    EXPECT_EQ(Parsed(Thinking(syntax), text), "|" + text + "|");
}

TEST(ReplyParserTest, PartsComeAsSoonAsTheyAreCertain) {
  ReplyParser parser = Thinking(CallSyntax::kGlm);
  ReplyParts parts;
  parser.Feed("<think>a <b", parts);
  EXPECT_EQ(parts.reasoning, "a <b");
  parser.Feed("</think>c <tool", parts);
  EXPECT_EQ(parts.text, "c");
  parser.Feed("_call>g</tool_call>", parts);
  EXPECT_EQ(parts.tool_calls.size(), 1);
  EXPECT_EQ(parser.calls_made(), 1);
}

TEST(ReplyParserTest, CallIdsRepeatOnlyForAnEqualRequest) {
  std::set<std::string> ids;
  for (const std::string_view prompt : {"one", "two", "one"}) {
    const ReplyParts parts = InPieces(Thinking(CallSyntax::kGlm, prompt),
                                      "<tool_call>g</tool_call><tool_call>g</tool_call>", 1, 1);
    for (const ToolCall& call : parts.tool_calls) ids.insert(call.id);
  }
  EXPECT_EQ(ids.size(), 4);
}

TEST(ReplyParserTest, NoWayOfCuttingAnyReplyMatters) {
  const std::vector<std::string> fragments = {"<think>",
                                              "</think>",
                                              "<tool_call>",
                                              "</tool_call>",
                                              R"({"name":"g"})",
                                              "<tool_call>g</tool_call>",
                                              "<arg_value>",
                                              "\"",
                                              "\\",
                                              "{",
                                              ";",
                                              "<",
                                              " ",
                                              "\n",
                                              "g"};
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    std::string reply;
    for (size_t count = random() % 8; count > 0; --count)
      reply += fragments[random() % fragments.size()];
    Parsed(Thinking(static_cast<CallSyntax>(round % 3), round % 4 == 0 ? "<think>" : ""), reply);
  }
}

}  // namespace
}  // namespace reprise
